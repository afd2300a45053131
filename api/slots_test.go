package api

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// withLogical gives a three slots, of which b has one ready, and two subscriptions.
func withLogical(s *Snapshot) {
	slot := func(name string, state cluster.SlotState) cluster.SlotStatus {
		return cluster.SlotStatus{Name: name, Database: "shop", Plugin: "pgoutput", State: state, Confirmed: 6, Restart: 4}
	}
	ahead := slot("copied", cluster.SlotReady)
	ahead.ConsumerAhead, ahead.Warning = true, "look at it"
	gone := cluster.SlotStatus{Name: "gone", Database: "shop", State: cluster.SlotLost, Problem: "resynchronise"}
	a, b := &s.View.Members[0], &s.View.Members[1]
	a.Location, a.Agent, b.Agent = 9, new(*a.Agent), new(*b.Agent)
	a.Agent.Slots = &cluster.SlotReport{Originals: true, Slots: []cluster.SlotStatus{ahead, gone, slot("new", cluster.SlotReady)}}
	a.Agent.Subscriptions = []cluster.SubscriptionStatus{{Name: "in\xff", Database: "crm", Safe: true}, {Name: "in", Database: "shop", Problem: "off"}}
	b.Agent.Slots = &cluster.SlotReport{Slots: []cluster.SlotStatus{slot("copied", cluster.SlotReady)}}
	own, _ := s.View.Member(s.Member.Name)
	s.Member = *own
}

func TestExplainTellsOfLogicalReplication(t *testing.T) {
	same := func(*cluster.View) {}
	for want, change := range map[string]func(*cluster.View){
		`"lossless":true,"slots_at_risk":["new"],"unsafe_subscriptions":["shop.in"]}`:                same,
		`{"member":"b","state":"ready","confirmed_flush_lsn":"0/6","retained_bytes":3}`:              same,
		`{"member":"b","state":"unready","problem":"it has not been copied yet","retained_bytes":0}`: same,
		`"members":[{"member":"a","state":"lost","problem":"resynchronise","retained_bytes":0}]`:     same,
		`"slots_at_risk":["copied","new"]`:                                                           func(v *cluster.View) { v.Members[0].Agent.Slots.Slots[0].TwoPhase = true },
		`{"member":"b","state":"unknown"`:                                                            func(v *cluster.View) { v.Members[1].Agent = nil },
		`"retained_bytes":5}]}],"subscriptions"`:                                                     func(v *cluster.View) { v.Members[1].Tags = map[string]any{"nofailover": true} },
		`"slots":[{"name":"copied","database":"shop","plugin":"pgoutput","two_phase":false,"members":[{"member":"b"`: func(v *cluster.View) {
			v.Members = v.Members[1:]
		},
	} {
		a, _ := newPair(t)
		a.update(withLogical)
		change(a.snapshot.View)
		if got, _ := json.Marshal(Explain(a.snapshot.View)); !strings.Contains(string(got), want) {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
}

func TestMetricsOfLogicalReplication(t *testing.T) {
	a, b := newPair(t)
	a.update(withLogical)
	b.update(withLogical)
	a.answers(t, "GET /metrics", 200,
		`pgbaton_slot_lost{database="shop",name="a",scope="demo",slot="gone"} 1`,
		`pgbaton_slot_consumer_ahead{database="shop",name="a",scope="demo",slot="copied"} 1`,
		`pgbaton_slot_retained_bytes{database="shop",name="a",scope="demo",slot="new"} 5`,
		`pgbaton_subscription_safe{database="shop",name="a",scope="demo",subscription="in"} 0`)
	b.answers(t, "GET /metrics", 200,
		`pgbaton_slot_ready{database="shop",name="b",scope="demo",slot="copied"} 1`,
		`pgbaton_slot_ready{database="shop",name="b",scope="demo",slot="new"} 0`,
		`pgbaton_failover_slots_at_risk{name="b",scope="demo"} 1`)
	if _, served := b.scrape(t)["pgbaton_subscription_safe"]; served {
		t.Error("a standby repeats the leader's subscriptions")
	}
}
