package slots

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// What is reported of a standby's copy.
const (
	copyAwaited  = "it has not been copied yet"
	copyUnproven = "the primary is not yet known to have kept the catalog rows that this copy needs"
	copyBroken   = "this copy lacks WAL or catalog rows that it needs"
	copyObstacle = "a slot of this name was made on this standby; drop it"
	copyOrphaned = "the primary lacks the slot; switch over to this member to use it, or drop it"
	copyEvicted  = "this copy is no longer wanted, and goes when this member is restarted"
	neverHeardOf = "an earlier primary had it, and this one does not; unless it was dropped, its consumer must be resynchronised"
	syncHeldBack = "synchronisation would drop the only copy of a slot that the primary has lost; see to that slot first"
)

// A logicalPlan is what to do about the logical slots, and what to say and remember of them.
type logicalPlan struct {
	steps    []step
	statuses []cluster.SlotStatus
	next     register
}

// evidence is what a standby has learnt beyond its own slots and the leader's report.
type evidence struct {
	// live are the primary's slots, if it has just been asked.
	live   map[string]slot
	proofs map[string]proof
	// obstacles are why the last try at a copy failed.
	obstacles map[string]string
}

// original returns the primary's slot, as fresh as it is known.
func (e evidence) original(status cluster.SlotStatus) slot {
	k := kind{logicalType, status.Database, status.Plugin}
	if live := e.live[status.Name]; live.kind == k && live.position() != 0 {
		return live
	}
	return slot{
		kind: k, twoPhase: status.TwoPhase, failover: status.State == cluster.SlotReady,
		restart: status.Restart, confirmed: status.Confirmed, catalogXmin: xid(status.CatalogXmin),
	}
}

// planCopies is the plan of a standby. With no word from its leader it only reports.
func planCopies(n node, c Situation, known register, e evidence) (p logicalPlan) {
	p.next = editable(known)
	for _, name := range slices.Sorted(maps.Keys(known)) {
		r, listed := known[name], c.Originals.Find(name)
		s, exists := n.slots[name]
		declared, _ := c.declares(name)
		r.Held = exists && (r.Held || s.synced || declared.logical() && declared == s.kind) || r.Staged
		if c.Originals != nil && listed.Name == "" {
			// Absent on a later timeline, it may instead be a slot that the new primary never heard of.
			r.Dropped = r.Dropped || r.ListedOn == c.Originals.Timeline || c.Exempt != "" && !r.Owned
			if !r.Held {
				delete(p.next, name)
				if !r.Dropped {
					p.steps = append(p.steps, step{verb: warn, slot: name, warning: neverHeardOf})
				}
				continue
			}
		}

		var steps []step
		var problem string
		switch harm := n.harmOf(s); {
		case r.Dropped && s.synced && c.Syncs && c.Exempt == "":
			// PostgreSQL drops it.
		case r.Dropped:
			steps = c.discard(name, s, "")
		case c.Originals == nil:
			problem = cmp.Or(r.Flaw, e.unreadiness(name, r, s))
		case listed.State == cluster.SlotLost && !r.Held:
			problem = originalGone
		case listed.Name == "" || listed.State == cluster.SlotLost:
			if problem = copyOrphaned; harm != "" {
				steps = c.discard(name, s, "the primary has no such slot, and "+harm)
			}
		case c.Exempt != "":
			if problem = c.Exempt; r.Held {
				steps = c.discard(name, s, "")
			}
		case exists && !r.Held:
			problem = copyObstacle
		default:
			original := e.original(listed)
			r.TwoPhase = original.twoPhase
			steps, problem = planCopy(n, c, name, original), cmp.Or(r.Flaw, e.unreadiness(name, r, s))
		}
		if r.Evicted = len(steps) > 0 && steps[0].verb == evict; r.Evicted {
			problem = copyEvicted
		}
		status := r.status(name, s, problem)
		if r.Inherited = ""; r.Held && !r.Owned {
			r.Inherited = status.State
		}
		if !r.Dropped || r.Evicted {
			p.statuses = append(p.statuses, status)
		}
		p.next[name], p.steps = r, append(p.steps, steps...)
	}
	return p
}

// sparesOrphan reports whether a standby has a synchronised copy of a slot that the primary has lost.
// PostgreSQL would drop that at its next synchronisation, which therefore waits while that does no harm.
func (n node) sparesOrphan(originals *cluster.SlotReport) (spares bool) {
	for name, s := range n.slots {
		if s.synced && n.harmOf(s) != "" {
			return false
		}
		spares = spares || s.synced && s.position() != 0 && originals.Find(name).Absent
	}
	return spares
}

// planCopy brings the copy in line with its original.
func planCopy(n node, c Situation, name string, original slot) (steps []step) {
	s, exists := n.slots[name]
	usable := exists && !s.lost && s.kind == original.kind
	whole := usable && s.twoPhase == original.twoPhase
	// Past its own replay, a copy would skip this node's first changes as a primary.
	if to := min(original.confirmed, n.end); usable && !s.synced && s.holder == 0 && to > s.confirmed {
		steps = append(steps, step{verb: advance, slot: name, to: to})
	}
	switch {
	case c.Paused:
	case c.Syncs && original.failover && (!whole || !s.synced):
		steps = append(steps, step{verb: synchronise, slot: name})
	case c.Syncs || s.synced:
	case exists && !usable:
		steps = c.discard(name, s, copyBroken)
	case !whole:
		steps = append(steps, step{verb: fetch, slot: name})
	}
	return steps
}

// unreadiness returns why a copy could not serve after a promotion; empty if it could.
func (e evidence) unreadiness(name string, r record, s slot) string {
	switch {
	case s.kind != r.Kind || s.twoPhase != r.TwoPhase || r.Staged:
		return cmp.Or(e.obstacles[name], copyAwaited)
	case s.lost:
		return copyBroken
	case !s.synced && !e.proofs[name].ready:
		return cmp.Or(e.obstacles[name], copyUnproven)
	}
	return ""
}

// discard drops a copy. One that PostgreSQL has synchronised can go only with a restart.
func (c Situation) discard(name string, s slot, warning string) []step {
	switch {
	case s.holder != 0 || c.Paused:
		return nil
	case s.synced:
		return []step{{verb: evict, slot: name}}
	}
	return []step{{verb: remove, slot: name, warning: warning}}
}

// harmOf returns why a slot that nothing advances can be kept no longer, if so.
func (n node) harmOf(s slot) string {
	switch {
	case n.fillsDisk(s):
		return fillsDisk
	case s.xminAge >= harmfulXminAge:
		return holdsVacuum
	}
	return ""
}
