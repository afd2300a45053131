package ha

import (
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// slotState is how far the members' slots on this node have been seen to.
type slotState struct {
	kept    []string
	tending bool
	// wanted is how many slots were to be kept.
	wanted int
	drop   []string
	// The rest describes the last time.
	at         mono.Instant
	generation uint64
	position   wal.LSN
	startedAt  mono.Instant
	complete   bool
}

const (
	busySlotInterval = time.Second
	idleSlotInterval = 10 * time.Second
)

// slotsForStandbys lists every member's slot. A member needs WAL from its
// replay position, which is where a record that it holds only in part begins.
func (n *Node) slotsForStandbys() []pgstate.Slot {
	l := n.lead
	if !n.store.settings.UseSlots {
		return nil
	}
	slots := make([]pgstate.Slot, 0, len(l.record.Members))
	for _, member := range l.record.Members {
		slot := pgstate.Slot{Member: member.Name, Needs: l.flushed}
		if p := n.peer(member.Name); p != nil {
			slot.Needs, slot.Absent = p.needs, !n.within(n.store.settings.TTL, max(p.heardAt, l.since))
			slot.Unwanted = p.report != nil && p.report.Tags.NoStream
		}
		slots = append(slots, slot)
	}
	return slots
}

// tendSlots keeps a slot for every other member on every node, so that
// whichever is promoted still has the WAL that the rest need.
func (n *Node) tendSlots() {
	t, s, record := &n.slots, &n.server, n.memory.Record
	leading := n.lead != nil && n.lead.servingTurn != 0 && n.lead.ending == nil && s.seen.State == pgstate.Primary
	following := n.lead == nil && n.follower.heartbeat != nil && n.follower.following == n.term() && s.seen.State == pgstate.Standby
	if !s.running {
		t.kept = nil
	}
	if t.tending || s.job != nil || !leading && !following {
		return
	}
	position := max(s.seen.Flushed, s.seen.Replayed)
	interval := idleSlotInterval
	switch {
	case t.generation != record.Generation || t.startedAt != s.startedAt:
		interval = 0
	case t.position != position || !t.complete:
		interval = busySlotInterval
	}
	if n.within(interval, t.at) {
		return
	}
	var all []pgstate.Slot
	if leading {
		all = n.slotsForStandbys()
	} else {
		all = n.follower.heartbeat.Heartbeat.Slots
	}
	wanted := func(name string) bool {
		return n.store.settings.UseSlots && names(record.Members, name) &&
			!slices.ContainsFunc(all, func(slot pgstate.Slot) bool { return slot.Member == name && slot.Unwanted })
	}
	// The heartbeat may be older than the record.
	keep := slices.DeleteFunc(slices.Clone(all), func(slot pgstate.Slot) bool { return slot.Member == n.opts.Name || !wanted(slot.Member) })
	t.drop = nil
	for _, name := range n.memory.Slots {
		if !n.paused() && !wanted(name) {
			t.drop = append(t.drop, name)
		}
	}
	t.wanted = 0
	for _, member := range record.Members {
		if member.Name != n.opts.Name && wanted(member.Name) {
			t.wanted++
			n.rememberSlot(member.Name)
		}
	}
	t.tending, t.at, t.generation, t.position, t.startedAt = true, n.now, record.Generation, position, s.startedAt
	n.do(TendSlots{Keep: keep, Drop: t.drop})
}

func (n *Node) rememberSlot(member string) {
	if !slices.Contains(n.memory.Slots, member) {
		n.memory.Slots = append(slices.Clip(n.memory.Slots), member)
	}
}

func (e SlotsTended) applyTo(n *Node) {
	t := &n.slots
	t.tending = false
	t.complete = e.Err == nil && len(e.Kept) == t.wanted
	if e.Err != nil {
		return
	}
	for _, p := range n.peers {
		p.due = p.due || n.lead != nil && slices.Contains(e.Kept, p.Name) && !slices.Contains(t.kept, p.Name)
	}
	t.kept = e.Kept
	if len(t.drop) > 0 {
		n.memory.Slots = slices.DeleteFunc(slices.Clone(n.memory.Slots), func(name string) bool {
			return slices.Contains(t.drop, name) && !slices.Contains(e.Kept, name)
		})
	}
}
