package slots

import (
	"slices"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/pgtest"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestPlan(t *testing.T) {
	for _, c := range []struct {
		name string
		have *slot
		want pgstate.Slot
		plan string
	}{
		{"missing", nil, pgstate.Slot{}, "create"},
		{"missing and absent", nil, pgstate.Slot{Absent: true}, ""},
		{"lost", &slot{lost: true}, pgstate.Slot{}, "drop create"},
		{"logical", &slot{foreign: true, lost: true}, pgstate.Slot{}, ""},
		{"behind", &slot{restart: 700}, pgstate.Slot{Needs: 800}, "advance"},
		{"behind within a segment", &slot{restart: 700}, pgstate.Slot{Needs: 799}, ""},
		{"ahead", &slot{restart: 800}, pgstate.Slot{Needs: 700}, ""},
		{"active", &slot{restart: 100, holder: 1}, pgstate.Slot{Needs: 800}, ""},
		{"filling the disk", &slot{restart: 100}, pgstate.Slot{Absent: true}, "drop"},
		{"stalled and filling the disk", &slot{restart: 100, holder: 1, stalled: true}, pgstate.Slot{}, "terminate"},
		{"young xmin", &slot{restart: 900, hasXmin: true}, pgstate.Slot{}, ""},
		{"stale xmin", &slot{restart: 900, hasXmin: true, xminAge: staleXminAge}, pgstate.Slot{}, "drop create"},
		{"stale xmin, needed WAL", &slot{restart: 700, hasXmin: true, xminAge: staleXminAge}, pgstate.Slot{}, ""},
	} {
		n := node{slots: map[string]slot{}, end: 1000, redo: 900, segmentSize: 100, keepSize: 200, free: 500}
		if c.have != nil {
			n.slots["b"] = *c.have
		}
		c.want.Member = "b"
		var verbs []string
		for _, s := range plan(n, []pgstate.Slot{c.want}, []string{"B"}) {
			verbs = append(verbs, string(s.verb))
		}
		if got := strings.Join(verbs, " "); got != c.plan {
			t.Errorf("%s: got %q, want %q", c.name, got, c.plan)
		}
	}
}

func TestTend(t *testing.T) {
	a := postgrestest.Primary(t)
	b := a.Standby(t, "b")
	for _, n := range []*postgrestest.Node{a, b} {
		tend := func(keep []pgstate.Slot, drop []string, want ...string) {
			t.Helper()
			kept, err := Tend(n.Ctx, n.Server, keep, drop)
			if err != nil || !slices.Equal(kept, want) {
				t.Fatalf("kept %v, %v; want %v", kept, err, want)
			}
		}
		n.SQL(`SELECT pg_create_physical_replication_slot('users')`)
		tend([]pgstate.Slot{{Member: "node-c"}, {Member: "d", Absent: true}}, nil, "node-c")

		a.SQL(`SELECT pg_switch_wal(); CREATE TABLE public.t (); DROP TABLE public.t`)
		needs := a.AwaitState(pgstate.Primary).Flushed
		a.SQL(`CREATE TABLE public.t (); DROP TABLE public.t`)
		b.Await("replay", func(o pgstate.Observation) bool { return o.Replayed > needs })
		tend([]pgstate.Slot{{Member: "node-c", Needs: needs}}, nil, "node-c")
		if got := n.SQL(`SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = 'node_c'`); got != needs.String() {
			t.Errorf("advanced to %s, want %s", got, needs)
		}

		n.Must(memoryFile(n.Server).Save(memory{"node_c": {Kind: physical, Held: true}}))
		tend(nil, []string{"node-c"}, "node-c")
		n.Must(memoryFile(n.Server).Save(nil))
		tend(nil, []string{"node-c"})
		if got := n.SQL(`SELECT string_agg(slot_name, ',') FROM pg_replication_slots`); got != "users" {
			t.Errorf("left with slots %q", got)
		}
	}
}
