package slots

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/wal"
)

func altered(s slot, change func(*slot)) slot {
	change(&s)
	return s
}

func verdict(p logicalPlan, name string) string {
	status := (&cluster.SlotReport{Slots: p.statuses}).Find(name)
	if _, remembered := p.next[name]; !remembered {
		status.State = "forgotten"
	}
	return fmt.Sprintf("%s: %s", status.State, describe(p.steps))
}

func TestPlanOriginals(t *testing.T) {
	type change = func(*Situation)
	plain := slot{kind: logical, restart: 700, confirmed: 750}
	guarded := altered(plain, func(s *slot) { s.failover = true })
	owned, inherited := record{Kind: logical, Held: true, Owned: true, ListedOn: 2}, record{Kind: logical}
	ignoring := func(c *Situation) { c.Ignored = []config.Slot{{Plugin: "pgoutput"}} }
	declaring := func(c *Situation) {
		c.Declared = []config.Slot{{Name: "x", Type: "logical", Database: "shop", Plugin: "pgoutput"}}
	}
	copyAt := func(timeline wal.Timeline, at wal.LSN) change {
		return func(c *Situation) {
			c.Copies = []*cluster.SlotReport{{Timeline: timeline, Slots: []cluster.SlotStatus{inherited.status("x", slot{kind: logical, confirmed: at}, "")}}}
		}
	}
	for _, c := range []struct {
		story, name string
		major       int
		have        slot
		before      record
		change      change
		want        string
	}{
		{"undeclared", "x", 16, plain, record{}, nil, "ready: "},
		{"being made", "x", 18, slot{kind: logical, holder: 1}, record{}, nil, "forgotten: "},
		{"temporary", "x", 18, slot{confirmed: 750}, record{}, nil, "forgotten: "},
		{"ignored", "x", 18, plain, owned, ignoring, "forgotten: "},
		{"declared and ignored", "x", 16, plain, record{}, func(c *Situation) { ignoring(c); declaring(c) }, "ready: "},
		{"made without failover", "x", 18, plain, record{}, nil, "unready: turn failover on for"},
		{"and streaming", "x", 18, altered(plain, func(s *slot) { s.holder, s.streams = 1, true }), owned, nil, "unready: turn failover on for"},
		{"and read by a function", "x", 18, altered(plain, func(s *slot) { s.holder = 1 }), owned, nil, "unready: "},
		{"and in a pause", "x", 18, plain, owned, func(c *Situation) { c.Paused = true }, "unready: "},
		{"a table's is not cut off", "pg_1_sync_2_3", 18, altered(plain, func(s *slot) { s.holder, s.streams = 1, true }), record{}, nil, "unready: "},
		{"nor worth a restart", "pg_1_sync_2_3", 16, plain, record{}, nil, "forgotten: "},
		{"without use_slots", "x", 18, plain, owned, func(c *Situation) { c.Holds = false }, "unready: "},
		{"dropped by its user", "x", 18, slot{}, owned, nil, "forgotten: "},
		{"dropped, but declared", "x", 18, slot{}, owned, declaring, "lost: "},
		{"dropped before the promotion", "x", 16, plain, record{Kind: logical, Held: true, Dropped: true}, nil, ": drop"},
		{"and made anew since", "x", 16, slot{kind: logical, confirmed: 900}, record{Kind: logical, Held: true, Dropped: true}, nil, "ready: "},
		{"never copied here", "x", 18, slot{}, inherited, nil, "lost: "},
		{"rewound away since an earlier term", "x", 18, slot{}, record{Kind: logical, Owned: true, ListedOn: 1}, nil, "lost: "},
		{"invalidated", "x", 18, slot{kind: logical, lost: true}, owned, nil, "lost: "},
		{"two_phase turned on, on 17", "x", 17, altered(guarded, func(s *slot) { s.twoPhase = true }), owned, nil, "unready: "},
		{"and read past", "x", 17, altered(guarded, func(s *slot) { s.twoPhase = true }),
			record{Kind: logical, Owned: true, ListedOn: 2, TwoPhase: true, TwoPhaseBy: 700}, nil, "ready: "},
		{"two_phase from the start", "x", 17, altered(guarded, func(s *slot) { s.twoPhase = true }), record{}, nil, "ready: "},
		{"two_phase turned on, on 18", "x", 18, altered(guarded, func(s *slot) { s.twoPhase = true }), owned, nil, "ready: "},
		{"a copy is further", "x", 18, guarded, owned, copyAt(2, 780), "ready: advance 780"},
		{"than this timeline's start", "x", 18, guarded, owned, copyAt(2, 801), "ready: "},
		{"on another timeline", "x", 18, guarded, owned, copyAt(1, 780), "ready: "},
	} {
		situation := Situation{Holds: true, Leads: true, Branch: wal.Branch{Timeline: 2, Begin: 800}}
		if c.change != nil {
			c.change(&situation)
		}
		known := register{}
		if c.before != (record{}) {
			known[c.name] = c.before
		}
		n := node{version: c.major * 10000, end: 1000, slots: map[string]slot{c.name: c.have}}
		if got := verdict(planOriginals(n, situation, known), c.name); got != c.want {
			t.Errorf("%s: got %q, want %q", c.story, got, c.want)
		}
	}
}

func TestOnlyAConsumersFirstRequestTellsThatItWasAhead(t *testing.T) {
	for _, c := range []struct {
		requests []wal.LSN
		ahead    bool
	}{{[]wal.LSN{0, 801}, true}, {[]wal.LSN{801, 900, 0}, true}, {[]wal.LSN{800}, false}, {[]wal.LSN{790, 0, 900}, false}} {
		r := record{Inherited: cluster.SlotReady}
		for _, at := range c.requests {
			r = r.judging(slot{confirmed: 750, streams: at != 0, resumedAt: at}, 800)
		}
		if r.ConsumerAhead != c.ahead || (r.Warning != "") != c.ahead {
			t.Errorf("%v: %+v", c.requests, r)
		}
	}
	if r := (record{Inherited: cluster.SlotUnready}).judging(slot{}, 800); r.Warning != promotedEarly {
		t.Errorf("a copy that was not ready: %+v", r)
	}
}

func TestPlanCopies(t *testing.T) {
	type change = func(*Situation)
	copied := slot{kind: logical, restart: 700, confirmed: 750}
	synced := altered(copied, func(s *slot) { s.synced = true })
	held, former := record{Kind: logical, Held: true, ListedOn: 2}, record{Kind: logical, Held: true, Owned: true, ListedOn: 1}
	original := func(edit func(*cluster.SlotStatus)) change { return func(c *Situation) { edit(&c.Originals.Slots[0]) } }
	at := func(lsn wal.LSN) change { return original(func(s *cluster.SlotStatus) { s.Confirmed = lsn }) }
	var (
		syncs    = func(c *Situation) { c.Syncs = true }
		exempt   = func(c *Situation) { c.Exempt = "tagged" }
		paused   = func(c *Situation) { c.Paused = true }
		unlisted = func(c *Situation) { c.Originals.Slots = nil }
		twoPhase = original(func(s *cluster.SlotStatus) { s.TwoPhase = true })
		lost     = original(func(s *cluster.SlotStatus) { s.State = cluster.SlotLost })
		unready  = original(func(s *cluster.SlotStatus) { s.State, s.Problem = cluster.SlotUnready, "why" })
	)
	for _, c := range []struct {
		story   string
		have    slot
		before  record
		changes []change
		want    string
	}{
		{"missing", slot{}, record{}, nil, "unready: copy"},
		{"missing in a pause", slot{}, record{}, []change{paused}, "unready: "},
		{"follows", copied, held, []change{at(800)}, "ready: advance 800"},
		{"no further than replay", copied, held, []change{at(5000)}, "ready: advance 1000"},
		{"never backwards", copied, held, []change{at(600)}, "ready: "},
		{"with no leader", copied, held, []change{func(c *Situation) { c.Originals = nil }}, "ready: "},
		{"two_phase turned on", copied, held, []change{twoPhase}, "unready: copy"},
		{"invalidated", slot{kind: logical, lost: true}, held, nil, "unready: drop"},
		{"of a slot that was made anew", altered(copied, func(s *slot) { s.kind.Plugin = "other" }), held, nil, "unready: drop"},
		{"a user's own", copied, record{}, []change{at(800)}, "unready: "},
		{"exempt", copied, held, []change{exempt}, "unready: drop"},
		{"exempt and synchronised", synced, held, []change{syncs, exempt}, "unready: evict"},
		{"original dropped", copied, held, []change{unlisted}, ": drop"},
		{"and the copy", slot{}, held, []change{unlisted}, "forgotten: "},
		{"original lost", copied, held, []change{lost}, "unready: "},
		{"and the disk filling", altered(copied, func(s *slot) { s.restart = 100 }), held, []change{lost}, "unready: drop"},
		{"ours as the primary, and unknown to the new one", copied, former, []change{unlisted}, "unready: "},
		{"a copy that the new one never heard of", copied, record{Kind: logical, Held: true, ListedOn: 1}, []change{unlisted}, "unready: "},
		{"flawed, and the leader gone", synced, record{Kind: logical, Held: true, Flaw: "why"}, []change{func(c *Situation) { c.Originals = nil }}, "unready: "},
		{"and rewound away", slot{}, former, []change{unlisted}, "forgotten: report"},
		{"for PostgreSQL to make", slot{}, record{}, []change{syncs}, "unready: synchronise"},
		{"not before it can", slot{}, record{}, []change{syncs, unready}, "unready: "},
		{"still temporary", slot{synced: true, holder: 1}, held, []change{syncs}, "unready: synchronise"},
		{"synchronised", synced, held, []change{syncs, at(800)}, "ready: "},
		{"from an original that is not ready", synced, held, []change{syncs, unready}, "unready: "},
		{"for PostgreSQL to drop", synced, held, []change{syncs, unlisted}, ": "},
		{"a former original", copied, former, []change{syncs}, "unready: synchronise"},
	} {
		situation := Situation{Originals: &cluster.SlotReport{Timeline: 2, Slots: []cluster.SlotStatus{held.status("x", copied, "")}}}
		for _, change := range c.changes {
			change(&situation)
		}
		n := node{slots: map[string]slot{}, standby: true, end: 1000, redo: 900, segmentSize: 100, keepSize: 200, free: 500}
		if c.have != (slot{}) {
			n.slots["x"] = c.have
		}
		e := evidence{proofs: map[string]proof{"x": {ready: !situation.Syncs}}}
		if got := verdict(planCopies(n, situation, register{"x": c.before}.noting(situation.Originals), e), "x"); got != c.want {
			t.Errorf("%s: got %q, want %q", c.story, got, c.want)
		}
	}
}

func TestSynchronisationWaitsForTheLastCopyOfALostSlot(t *testing.T) {
	reportOf := func(primarys map[string]slot) *cluster.SlotReport {
		return &cluster.SlotReport{Slots: planOriginals(node{slots: primarys}, Situation{}, register{"x": {Kind: logical}}).statuses}
	}
	lost, invalidated := reportOf(nil), reportOf(map[string]slot{"x": {kind: logical, lost: true}})
	n := node{end: 1000, redo: 900, segmentSize: 100, free: 500, slots: map[string]slot{"x": {kind: logical, synced: true, restart: 700, confirmed: 750}}}
	if !n.sparesOrphan(lost) || n.sparesOrphan(&cluster.SlotReport{}) {
		t.Error("it waits for a dropped slot, or not for a lost one")
	}
	if invalidated.Find("x").State != cluster.SlotLost || n.sparesOrphan(invalidated) {
		t.Errorf("it waits for %+v", invalidated)
	}
	const releasedWords = "this primary never had a copy of it, and a new slot would skip changes; switch over to a member that has it, " +
		"or resynchronise its consumer with a new slot, or list it in ignore_slots"
	if lost.Find("x").Problem != releasedWords {
		t.Error("a standby of the earlier release would drop its copy")
	}
	for stored, want := range map[string]bool{
		`"absent": true`: true, `"problem": "` + releasedWords + `"`: true, `"problem": "` + originalLost + `"`: false,
	} {
		var report cluster.SlotReport
		if err := json.Unmarshal([]byte(`{"slots": [{"name": "x", "state": "lost", `+stored+`}]}`), &report); err != nil || n.sparesOrphan(&report) != want {
			t.Errorf("%s was read as %+v: %v", stored, report, err)
		}
	}
	if n.free = 100; n.sparesOrphan(lost) {
		t.Error("it waits while the disk fills")
	}
}

func TestProof(t *testing.T) {
	var p proof
	for i, c := range []struct {
		copied, original, feedback xid
		ready                      bool
	}{
		{1<<32 - 20, 1<<32 - 20, 0, false},
		// Rows that the copy needs may have gone before the feedback came.
		{1<<32 - 20, 1<<32 - 10, 1<<32 - 20, false},
		{1<<32 - 15, 50, 1<<32 - 20, false},
		{5, 50, 1<<32 - 15, true},
		// The feedback has lapsed, and the proof begins again.
		{5, 60, 0, false},
		{5, 60, 5, false},
		// A new primary's slot can be behind the copy.
		{70, 60, 70, true},
	} {
		if p = p.updated(slot{catalogXmin: c.copied}, slot{catalogXmin: c.original, confirmed: 1}, c.feedback); p.ready != c.ready {
			t.Errorf("step %d: %+v", i, p)
		}
	}
}

func TestObstaclesToACopy(t *testing.T) {
	n := node{oldest: 700, free: 200}
	if got := n.obstacleToCopy(slot{restart: 600}, 1); got != "" {
		t.Error(got)
	}
	for want, got := range map[string]string{
		"max_replication_slots":  n.obstacleToCopy(slot{restart: 700}, 0),
		"free some space":        n.obstacleToCopy(slot{restart: 599}, 1),
		"sync_replication_slots": n.obstacleToCopy(slot{restart: 700, synced: true}, 1),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q does not name %s", got, want)
		}
	}
}
