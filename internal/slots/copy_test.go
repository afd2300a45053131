package slots

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
	"github.com/pgbaton/pgbaton/internal/wal"
)

func restartForLogical(n *postgrestest.Node, setup pgstate.Setup, state pgstate.State) {
	n.Config.ClusterWide["wal_level"] = "logical"
	n.SetConfig(n.Config)
	n.Must(n.Stop(n.Ctx, time.Minute))
	n.Must(n.Start(n.Ctx, setup, state == pgstate.Primary))
	n.AwaitState(state)
}

const consume = `SELECT string_agg(substring(data FROM ':(\d+)$'), ' ') FROM pg_logical_slot_get_changes('cdc', NULL, NULL)`

// A pair is a primary with the slot cdc, whose consumer has stopped short of the row 2,
// and a standby that was cloned some WAL segments and a change of the table later.
type pair struct {
	a, b      *postgrestest.Node
	setup     pgstate.Setup
	following Situation
	keeper    *Keeper
}

func stagePair(t *testing.T, syncs bool) *pair {
	a := postgrestest.Primary(t)
	if syncs && !a.SyncsSlots() {
		t.Skip("this release of PostgreSQL does not synchronise slots")
	}
	restartForLogical(a, pgstate.Setup{}, pgstate.Primary)
	a.SQL(`CREATE TABLE public.t (id int)`)
	a.SQL(`SELECT pg_create_logical_replication_slot('cdc', 'test_decoding')`)

	// Overlapping transactions leave restart_lsn at a point where one is open.
	begin := func(id string) (commit func()) {
		conn, err := a.Client()
		a.Must(err)
		exec := func(sql string) {
			_, err := conn.Exec(a.Ctx, sql)
			a.Must(err)
		}
		exec(`BEGIN; INSERT INTO public.t VALUES (` + id + `)`)
		return func() { exec(`COMMIT`) }
	}
	commitFirst := begin("1")
	a.SQL(`CHECKPOINT`)
	commitSecond := begin("2")
	commitFirst()
	a.SQL(`CHECKPOINT`)
	a.SQL(consume)
	a.SQL(consume)
	commitSecond()
	a.SQL(`ALTER TABLE public.t ADD note text; SELECT pg_switch_wal(); SELECT pg_create_physical_replication_slot('b')`)

	p := &pair{a: a, b: a.Standby(t, "b"), setup: a.Following()}
	p.setup.Upstream.Slot, p.setup.KeepsSlots, p.setup.SyncsSlots = "b", true, syncs
	restartForLogical(p.b, p.setup, pgstate.Standby)
	p.following = Situation{Syncs: syncs, Source: &Source{ConnURL: a.Config.ConnURL, Role: a.Config.Rewind, Via: []string{"b"}}}
	original := NewKeeper(a.Ctx, a.Server)
	a.Must(postgres.Poll(a.Ctx, func() (bool, error) {
		outcome, err := original.Tend(a.Ctx, Situation{Holds: true, HoldsLogical: true, Leads: true, Branch: wal.Branch{Timeline: 1}})
		a.Must(err)
		p.following.Originals = outcome.Report
		_, err = original.Mend(a.Ctx, outcome)
		return outcome.Report.Ready() == 1, err
	}))
	p.keeper = NewKeeper(p.b.Ctx, p.b.Server)
	p.b.Must(p.keeper.Note(p.following.Originals))
	return p
}

func (p *pair) tend() Outcome {
	outcome, err := p.keeper.Tend(p.b.Ctx, p.following)
	p.b.Must(err)
	return outcome
}

// promote checks that the copy becomes ready, and then gives just the row that was unread.
func (p *pair) promote(t *testing.T) {
	var outcome Outcome
	if err := postgres.Poll(p.b.Ctx, func() (bool, error) {
		outcome = p.tend()
		_, err := p.keeper.Mend(p.b.Ctx, outcome)
		return outcome.Report.Ready() == 1, err
	}); err != nil {
		t.Fatal(err, outcome.Report)
	}
	const position = `SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = 'cdc'`
	if copied, original := p.b.SQL(position), p.a.SQL(position); copied != original {
		t.Errorf("the copy is at %s, and the original at %s", copied, original)
	}
	end := p.a.AwaitState(pgstate.Primary).Flushed
	p.b.Await("replay", func(o pgstate.Observation) bool { return o.Replayed >= end })
	p.b.SQL(`SELECT pg_promote()`)
	if got := p.b.SQL(consume); got != "2" {
		t.Errorf("the promoted copy gives the rows %q, not the one that was unread", got)
	}
}

func TestPostgreSQLCopiesAnIdleSlot(t *testing.T) { stagePair(t, true).promote(t) }

func TestCopy(t *testing.T) {
	p := stagePair(t, false)
	copyWith := func(restart func() error) error {
		return p.keeper.Copy(p.b.Ctx, p.tend(), Order{
			MaxSlots: 10, Restart: func(context.Context, []string) error { return restart() }, Rejoin: func(context.Context) {},
		})
	}
	p.a.SQL(`SELECT pg_advisory_lock(x'70676261746f6e'::int8)`)
	if err := copyWith(func() error { return errors.New("restarted out of turn") }); !errors.Is(err, ErrLater) {
		t.Fatal(err)
	}
	p.a.SQL(`SELECT pg_advisory_unlock_all()`)
	inTurn := func(restart func() error) (err error) {
		p.b.Must(postgres.Poll(p.b.Ctx, func() (bool, error) { err = copyWith(restart); return !errors.Is(err, ErrLater), nil }))
		return err
	}

	refused := errors.New("refused")
	if err := inTurn(func() error { return refused }); !errors.Is(err, refused) {
		t.Fatal(err)
	}
	p.keeper = NewKeeper(p.b.Ctx, p.b.Server)
	p.tend()
	if _, err := os.Stat(slotDir(p.b.Dir(), "cdc")); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("an interrupted copy was left for the next start to find: %v", err)
	}

	p.b.Must(inTurn(func() error {
		restartForLogical(p.b, p.setup, pgstate.Standby)
		return nil
	}))
	p.promote(t)
}

func TestDropPast(t *testing.T) {
	a := postgrestest.Primary(t)
	restartForLogical(a, pgstate.Setup{}, pgstate.Primary)
	a.SQL(`SELECT pg_create_physical_replication_slot('member', true)`)
	fork, err := wal.ParseLSN(a.SQL(`SELECT lsn::text FROM pg_create_logical_replication_slot('before', 'pgoutput')`))
	a.Must(err)
	a.SQL(`SELECT pg_create_logical_replication_slot('past', 'pgoutput')`)
	a.Must(a.Stop(a.Ctx, time.Minute))
	a.Must(DropPast(a.Dir(), fork))
	restartForLogical(a, pgstate.Setup{}, pgstate.Primary)
	if got := a.SQL(`SELECT string_agg(slot_name, ' ' ORDER BY slot_name) FROM pg_replication_slots`); got != "before member" {
		t.Error(got)
	}
}
