package slots

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/nodestate"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

var (
	physical = kind{Type: "physical"}
	logical  = kind{"logical", "shop", "pgoutput"}
)

// The sample is what released versions have stored. Never edit it.
func TestMemoryOfFormat1OpensWhole(t *testing.T) {
	got, err := nodestate.File[memory]("testdata/slots-1.json").Load()
	want := memory{"archiver": {Kind: physical, Held: true}, "cdc": {Kind: logical, Held: true}}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
	registered, err := nodestate.File[register]("testdata/logical-slots-1.json").Load()
	full := record{Kind: logical, TwoPhase: true, Held: true, Staged: true, ListedOn: 3, Owned: true, Flaw: "f",
		Dropped: true, Evicted: true, Inherited: cluster.SlotReady, TwoPhaseBy: 700, Warning: "w", ConsumerAhead: true}
	if diff := cmp.Diff(register{"cdc": full}, registered); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func describe(steps []step) string {
	var words []string
	for _, s := range steps {
		if words = append(words, string(s.verb)); s.to != 0 {
			words = append(words, fmt.Sprint(uint64(s.to)))
		}
	}
	return strings.Join(words, " ")
}

func TestPlanPermanent(t *testing.T) {
	type change = func(*Situation)
	var (
		leading    = func(c *Situation) { c.Leads = true }
		paused     = func(c *Situation) { c.Paused = true }
		nofailover = func(c *Situation) { c.Holds = false }
		noLogical  = func(c *Situation) { c.HoldsLogical = false }
		stale      = func(c *Situation) { c.Current = false }
		member     = func(c *Situation) { c.Members = []string{"x"} }
		self       = func(c *Situation) { c.Self = "x" }
	)
	at := func(lsn wal.LSN) change { return func(c *Situation) { c.Published = map[string]wal.LSN{"x": lsn} } }
	ignoring := func(rule config.Slot) change { return func(c *Situation) { c.Ignored = []config.Slot{rule} } }
	with := func(changes ...change) []change { return changes }
	none, unknown := kind{}, entry{}
	heldP, heldL := entry{Kind: physical, Held: true}, entry{Kind: logical, Held: true}
	p, l := slot{kind: physical, restart: 700}, slot{kind: logical, restart: 700, confirmed: 750}

	for _, c := range []struct {
		name     string
		declared kind
		have     slot
		before   entry
		changes  []change
		plan     string
		after    entry
	}{
		{"physical is made", physical, slot{}, unknown, nil, "create", heldP},
		{"physical is adopted", physical, p, unknown, with(leading, at(800)), "", heldP},
		{"physical follows", physical, p, heldP, with(at(800)), "advance 800", heldP},
		{"no further than replay", physical, p, heldP, with(at(5000)), "advance 1000", heldP},
		{"never backwards", physical, p, heldP, with(at(600)), "", heldP},
		{"not by a former leader's word", physical, p, heldP, with(at(800), stale), "", heldP},
		{"not while in use", physical, slot{kind: physical, restart: 700, holder: 1}, heldP, with(at(800)), "", heldP},
		{"lost physical is made again", physical, slot{kind: physical, lost: true}, heldP, with(leading), "drop create", heldP},
		{"an original that reserves nothing yet", physical, slot{kind: physical}, unknown, with(leading), "", heldP},
		{"an original may fill the disk", physical, slot{kind: physical, restart: 100}, heldP, with(leading), "", heldP},
		{"a copy of nothing may not", physical, slot{kind: physical, restart: 100}, heldP, nil, "drop", heldP},
		{"a copy of something may", physical, slot{kind: physical, restart: 100}, heldP, with(at(100)), "", heldP},
		{"a copy sheds its xmin", physical, slot{kind: physical, restart: 900, hasXmin: true}, heldP, with(at(900)), "drop create", heldP},
		{"but not with needed WAL", physical, slot{kind: physical, restart: 700, hasXmin: true}, heldP, with(at(700)), "", heldP},
		{"none on nofailover", physical, slot{}, unknown, with(nofailover), "", entry{Kind: physical}},
		{"dropped on nofailover", physical, p, heldP, with(nofailover), "drop", heldP},
		{"a user's on nofailover", physical, p, unknown, with(nofailover), "", entry{Kind: physical}},
		{"an original outlasts use_slots", logical, l, heldL, with(nofailover, leading), "", heldL},
		{"none of a node's own name", physical, slot{}, unknown, with(self), "", unknown},
		{"a member's is made", physical, slot{}, unknown, with(member), "create", heldP},
		{"a member's advances as the member's", physical, p, heldP, with(member, at(800)), "", heldP},
		{"a member's goes back to the member", none, p, heldP, with(member), "", unknown},

		{"logical is made", logical, slot{}, unknown, with(leading), "create", heldL},
		{"logical being made", logical, slot{kind: logical, holder: 1}, heldL, with(leading), "", heldL},
		{"not when invalidated", logical, slot{kind: logical, lost: true}, heldL, with(leading), "", heldL},
		{"nor without wal_level", logical, slot{}, unknown, with(leading, noLogical), "report", heldL},
		{"nor on a standby", logical, slot{}, unknown, with(at(800)), "", heldL},
		{"a user's of another kind", logical, p, unknown, with(leading), "report", entry{Kind: logical}},
		{"ours of another kind", logical, p, heldP, with(leading), "drop", heldP},

		{"a user's", none, p, unknown, nil, "", unknown},
		{"a user's that was only in the way", none, p, entry{Kind: logical}, nil, "", unknown},
		{"a user's in the place of ours", none, p, heldL, nil, "", unknown},
		{"taken out", none, l, heldL, with(leading), "drop", heldL},
		{"taken out and gone", none, slot{}, heldL, nil, "", unknown},
		{"taken out but active", none, slot{kind: logical, holder: 1}, heldL, with(leading), "", heldL},
		{"a logical copy goes with its original", none, l, heldL, nil, "", unknown},
		{"taken out in a pause", none, p, heldP, with(paused, at(800)), "advance 800", heldP},
		{"taken out but ignored", none, l, heldL, with(leading, ignoring(config.Slot{Plugin: "pgoutput"})), "", heldL},
		{"ignored in another database", none, l, heldL, with(leading, ignoring(config.Slot{Name: "x", Database: "other"})), "drop", heldL},
		{"an ignored copy follows", none, p, heldP, with(at(800), ignoring(config.Slot{})), "advance 800", heldP},
		{"an ignored copy of nothing", none, slot{kind: physical, restart: 100}, heldP, with(ignoring(config.Slot{})), "drop", heldP},
		{"which holds back vacuum", none, slot{kind: physical, xminAge: harmfulXminAge}, heldP, with(ignoring(config.Slot{})), "drop", heldP},
	} {
		situation, known := Situation{Holds: true, HoldsLogical: true, Current: true}, memory{}
		for _, change := range c.changes {
			change(&situation)
		}
		n := node{slots: map[string]slot{}, standby: !situation.Leads, end: 1000, redo: 900, segmentSize: 100, keepSize: 200, free: 500}
		if c.declared != none {
			situation.Declared = []config.Slot{{Name: "x", Type: c.declared.Type, Database: c.declared.Database, Plugin: c.declared.Plugin}}
		}
		if c.have.kind != none {
			n.slots["x"] = c.have
		}
		if c.before != unknown {
			known["x"] = c.before
		}
		if steps, next := planPermanent(n, situation, known, nil); describe(steps) != c.plan || next["x"] != c.after {
			t.Errorf("%s: got %q and %+v, want %q and %+v", c.name, describe(steps), next["x"], c.plan, c.after)
		}
	}
}

func TestPermanentSlotIsNotDroppedAsAMembers(t *testing.T) {
	n := node{end: 1000, redo: 900, segmentSize: 100, free: 500, permanent: memory{"b": {Kind: physical, Held: true}}}
	for _, s := range []slot{{restart: 100}, {restart: 100, holder: 1, stalled: true}, {restart: 900, hasXmin: true, xminAge: harmfulXminAge}} {
		n.slots = map[string]slot{"b": s}
		if got := describe(append(plan(n, nil, []string{"b"}), plan(n, []pgstate.Slot{{Member: "b", Absent: true}}, nil)...)); got != "" {
			t.Errorf("%+v: %s", s, got)
		}
	}
}

func TestPositions(t *testing.T) {
	n := node{end: 1000, slots: map[string]slot{
		"p": {kind: physical, restart: 700}, "l": {kind: logical, restart: 700, confirmed: 750},
		"lost": {kind: logical, confirmed: 750, lost: true}, "unborn": {kind: logical, restart: 700}, "users": {kind: physical, restart: 1},
	}}
	heldL := entry{Kind: logical, Held: true}
	got := positions(n, Situation{Self: "a", Declared: []config.Slot{{Name: "a", Type: "physical"}}},
		memory{"p": {Kind: physical, Held: true}, "l": heldL, "lost": heldL, "unborn": heldL, "gone": heldL})
	if diff := cmp.Diff(map[string]wal.LSN{"a": 1000, "p": 700, "l": 750}, got); diff != "" {
		t.Error(diff)
	}
}

func TestDeclaredLogicalSlotIsMadeOnlyOnce(t *testing.T) {
	c := Situation{Holds: true, HoldsLogical: true, Leads: true, Declared: []config.Slot{{Name: "x", Type: "logical", Database: "shop", Plugin: "pgoutput"}}}
	for existed, want := range map[kind]string{logical: "", {"logical", "redefined", "pgoutput"}: "create"} {
		if steps, _ := planPermanent(node{}, c, nil, register{"x": {Kind: existed}}); describe(steps) != want {
			t.Errorf("after %v: %q", existed, describe(steps))
		}
	}
}
