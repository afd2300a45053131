package slots

import (
	"fmt"
	"maps"
	"slices"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/lazy"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// What is reported of a primary's logical slot.
const (
	// Standbys of releases without SlotStatus.Absent know originalGone by its exact words.
	originalGone = "this primary never had a copy of it, and a new slot would skip changes; switch over to a member that has it, " +
		"or resynchronise its consumer with a new slot, or list it in ignore_slots"
	originalLost  = "PostgreSQL has invalidated it, and a new slot would skip changes; drop it, and resynchronise its consumer"
	noMemberSlots = "standbys cannot keep copies while postgresql.use_slots is off; turn that on, or list the slot in ignore_slots"
	lacksFailover = "its failover option is not on yet"
	lateTwoPhase  = "two_phase was turned on after it was made, and PostgreSQL 17 would lose what was prepared before that; " +
		"this ends when its consumer has read those transactions' commits"
	promotedEarly = "this node was promoted before its copy was ready, so the consumer may miss changes; compare it with the primary"
	consumerAhead = "its consumer resumed at %s, past the %s at which this timeline began, " +
		"so it may have changes that were lost in the failover; compare it, and any transactions prepared there, with the primary"
)

// tableSync matches the slots that a subscriber makes for the first copy of a table, and soon drops.
var tableSync = lazy.Regexp(`^pg_\d+_sync_\d+_\d+$`)

func (c Situation) covers(n node, name string, k kind) bool {
	declared, _ := c.declares(name)
	return k.logical() && (k == declared || !c.ignores(name, k) && (n.syncsSlots() || !tableSync().MatchString(name)))
}

// planOriginals is the plan of a primary.
func planOriginals(n node, c Situation, known register) (p logicalPlan) {
	p.next = editable(known)
	for name, s := range n.slots {
		if r := p.next[name]; c.covers(n, name, s.kind) && (s.confirmed != 0 || s.lost) && !r.outlives(s, c.Branch.Begin) {
			p.next[name] = r.owning(n, s, c.Branch.Timeline)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.next)) {
		r, s := p.next[name], n.slots[name]
		declared, _ := c.declares(name)
		exists := s.kind == r.Kind && (s.confirmed != 0 || s.lost)
		if r.outlives(s, c.Branch.Begin) {
			p.steps = append(p.steps, c.discard(name, slot{}, "")...)
			continue
		}
		if dropped := !exists && (r.Dropped || r.Owned && r.ListedOn == c.Branch.Timeline && declared != r.Kind); dropped || !c.covers(n, name, r.Kind) {
			delete(p.next, name)
			continue
		}
		r = r.judging(s, c.Branch.Begin)
		p.next[name] = r

		status := r.status(name, s, "")
		switch {
		case !exists:
			status.State, status.Absent, status.Problem = cluster.SlotLost, true, originalGone
		case s.lost:
			status.State, status.Problem = cluster.SlotLost, originalLost
		case !c.Holds:
			status = r.status(name, s, noMemberSlots)
		case n.syncsSlots() && !s.failover:
			status = r.status(name, s, lacksFailover)
			// A table's first copy would begin again, and an SQL function's rows would be lost.
			if !c.Paused && (s.holder == 0 || s.streams && !tableSync().MatchString(name)) {
				p.steps = append(p.steps, step{verb: protect, slot: name})
			}
		case n.losesTwoPhaseAt() && s.restart < r.TwoPhaseBy:
			status = r.status(name, s, lateTwoPhase)
		}
		if to := c.furthestCopy(name, r); status.State != cluster.SlotLost && s.holder == 0 && to > s.confirmed {
			p.steps = append(p.steps, step{verb: advance, slot: name, to: to})
		}
		p.statuses = append(p.statuses, status)
	}
	return p
}

// outlives reports whether s is the copy of a slot that a user dropped before the promotion at fork.
func (r record) outlives(s slot, fork wal.LSN) bool {
	return r.Dropped && s.kind == r.Kind && s.holder == 0 && s.confirmed <= fork
}

// owning returns the record of a slot that this node has as the primary.
func (r record) owning(n node, s slot, timeline wal.Timeline) record {
	switch {
	case r.Kind != s.kind:
		r = record{Kind: s.kind}
	case r.Owned && s.twoPhase && !r.TwoPhase:
		r.TwoPhaseBy = n.end
	}
	if !r.Owned || r.ListedOn != timeline {
		r.Warning, r.ConsumerAhead = "", false
	}
	r.TwoPhase, r.Held, r.Owned, r.ListedOn = s.twoPhase, true, true, timeline
	r.Flaw, r.Dropped, r.Evicted = "", false, false
	return r
}

// judging returns the record with what the promotion at fork may have cost the slot's consumer.
func (r record) judging(s slot, fork wal.LSN) record {
	if r.Inherited == cluster.SlotUnready {
		r.Warning, r.Inherited = promotedEarly, cluster.SlotReady
	}
	// Only the first request on this timeline tells: a later one may be of its own WAL.
	if r.Inherited != "" && s.resumedAt > fork {
		r.Warning, r.ConsumerAhead = fmt.Sprintf(consumerAhead, s.resumedAt, fork), true
	}
	if s.streams || s.resumedAt != 0 || s.confirmed > fork {
		r.Inherited = ""
	}
	return r
}

// furthestCopy returns the most that the consumer is known to have confirmed to an earlier
// primary. PostgreSQL synchronises no slot to a standby whose copy of one is further than ours.
func (c Situation) furthestCopy(name string, r record) (furthest wal.LSN) {
	for _, report := range c.Copies {
		if s := report.Find(name); report.Timeline == c.Branch.Timeline && !report.Originals &&
			s.Database == r.Kind.Database && s.Plugin == r.Kind.Plugin && s.Confirmed <= c.Branch.Begin {
			furthest = max(furthest, s.Confirmed)
		}
	}
	return furthest
}
