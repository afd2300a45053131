package slots

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A Situation is what the cluster asks of one node's permanent and logical slots.
type Situation struct {
	// Declared is `slots`, and Ignored is `ignore_slots`.
	Declared, Ignored []config.Slot
	// Holds says that this node should have the declared slots, and
	// HoldsLogical that its wal_level is set to allow logical ones.
	Holds, HoldsLogical bool
	// Leads says that this node's slots are the originals, not copies.
	Leads, Paused bool
	// Self and Members are the slot names of this member and of all.
	Self    string
	Members []string
	// Published are the positions in /status. Unless Current they may be a
	// former leader's, and so lie past the point where its WAL was forked.
	Published map[string]wal.LSN
	Current   bool

	// Branch is the node's timeline.
	Branch wal.Branch
	// Copies are the other members' reports, for a leader.
	Copies []*cluster.SlotReport
	// Originals is the report of the leader that this standby follows, and Source
	// that leader's server. Both are nil while there is none.
	Originals *cluster.SlotReport
	Source    *Source
	// Syncs says that copies are PostgreSQL's to make, and Exempt why this standby is to have none.
	Syncs  bool
	Exempt string
}

func (c Situation) declares(name string) (kind, bool) {
	at := slices.IndexFunc(c.Declared, func(s config.Slot) bool { return s.Name == name })
	// Nobody would ever stream through a member's own physical slot.
	if at < 0 || name == c.Self && !kindOf(c.Declared[at]).logical() {
		return kind{}, false
	}
	return kindOf(c.Declared[at]), true
}

func (c Situation) ignores(name string, k kind) bool {
	return slices.ContainsFunc(c.Ignored, func(rule config.Slot) bool {
		return cmp.Or(rule.Name, name) == name &&
			k == kind{cmp.Or(rule.Type, k.Type), cmp.Or(rule.Database, k.Database), cmp.Or(rule.Plugin, k.Plugin)}
	})
}

// isMembers reports whether Tend looks after a slot too.
func (c Situation) isMembers(name string, k kind) bool {
	return !k.logical() && name != c.Self && slices.Contains(c.Members, name)
}

// What is reported of a slot that only a person can put right.
const (
	otherKind  = "a slot of this name exists with another type, database or plugin, and is left alone; drop it, or correct `slots`"
	notLogical = "it needs wal_level = logical; set that with `pgbatonctl edit-config`, and restart"
)

// planPermanent returns the steps to take, and what to remember before taking them.
func planPermanent(n node, c Situation, known memory, existed register) (steps []step, next memory) {
	next = editable(known)
	for _, declared := range c.Declared {
		if _, seen := next[declared.Name]; !seen {
			next[declared.Name] = entry{Kind: kindOf(declared)}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(next)) {
		e := next[name]
		s, exists := n.slots[name]
		ours := e.Held && exists && s.kind == e.Kind
		k, declared := c.declares(name)
		switch {
		case k != e.Kind && e.Kind.logical() && n.standby:
			delete(next, name) // a copy lasts as long as its original
			continue
		case k != e.Kind && ours && (declared || !c.isMembers(name, e.Kind)):
			steps = append(steps, planRetired(n, c, name)...)
			continue
		case !declared:
			delete(next, name)
			continue
		case k != e.Kind:
			e, ours = entry{Kind: k}, false
		}
		switch {
		case k.logical() && n.standby:
			e.Held = true
		case !c.Holds:
			if e.Held = ours && !c.isMembers(name, k); e.Held && !c.Leads {
				steps = append(steps, planRetired(n, c, name)...)
			}
		case exists && s.kind != k:
			e.Held = false
			steps = append(steps, step{verb: warn, slot: name, warning: otherKind})
		case k.logical():
			e.Held = true
			// Made a second time, it would skip the changes that its consumer has not read.
			if !exists && existed[name].Kind != k {
				steps = append(steps, planLogical(c, name))
			}
		default:
			e.Held = true
			steps = append(steps, planPhysical(n, c, name)...)
		}
		next[name] = e
	}
	return steps, next
}

func planPhysical(n node, c Situation, name string) []step {
	replaced := func(warning string) []step {
		return []step{{verb: remove, slot: name, warning: warning}, {verb: create, slot: name}}
	}
	switch s, exists := n.slots[name]; {
	case !exists:
		return []step{{verb: create, slot: name}}
	case s.holder != 0:
		return nil
	case s.lost || s.restart == 0 && !c.Leads:
		return replaced(reservesNone)
	case c.Leads:
		return nil
	// A former primary's slot keeps its consumer's last xmin, and feedback passes that upstream.
	case !c.Paused && n.holdsBackVacuum(s, pgstate.Slot{Needs: c.position(name)}):
		return replaced(holdsVacuum)
	}
	return planFollowing(n, c, name)
}

func planLogical(c Situation, name string) step {
	if !c.HoldsLogical {
		return step{verb: warn, slot: name, warning: notLogical}
	}
	return step{verb: create, slot: name}
}

// planRetired is for a slot of ours that this node should no longer have.
func planRetired(n node, c Situation, name string) []step {
	switch s := n.slots[name]; {
	case s.holder == 0 && !c.Paused && !c.ignores(name, s.kind):
		return []step{{verb: remove, slot: name}}
	case c.Leads:
		return nil
	}
	return planFollowing(n, c, name)
}

// planFollowing keeps a copy from retaining more than the leader's slot does.
func planFollowing(n node, c Situation, name string) []step {
	s := n.slots[name]
	switch target := min(c.position(name), n.end); {
	case s.holder != 0:
		return nil
	case c.Published[name] == 0 && !c.Paused && n.harmOf(s) != "":
		return []step{{verb: remove, slot: name, warning: "the leader has no such slot, and " + n.harmOf(s)}}
	case s.position() != 0 && target > s.position() && !c.isMembers(name, s.kind):
		return []step{{verb: advance, slot: name, to: target}}
	}
	return nil
}

// position is how far a copy may be advanced.
func (c Situation) position(name string) wal.LSN {
	if !c.Current {
		return 0
	}
	return c.Published[name]
}

// positions are what a leader publishes. A slot that is no longer declared but
// cannot be dropped stays among them, so that its copies go on advancing.
func positions(n node, c Situation, known memory) map[string]wal.LSN {
	published := map[string]wal.LSN{}
	for name, e := range known {
		if s := n.slots[name]; e.Held && s.kind == e.Kind && s.position() != 0 {
			published[name] = s.position()
		}
	}
	if slices.ContainsFunc(c.Declared, func(s config.Slot) bool { return s.Name == c.Self && !kindOf(s).logical() }) {
		published[c.Self] = n.end
	}
	return published
}
