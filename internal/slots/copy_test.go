package slots

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
)

func restartForLogical(n *postgrestest.Node, setup pgstate.Setup, state pgstate.State) {
	n.Config.ClusterWide["wal_level"], n.Config.Parameters["hot_standby_feedback"] = "logical", "on"
	n.SetConfig(n.Config)
	n.Must(n.Stop(n.Ctx, time.Minute))
	n.Must(n.Start(n.Ctx, setup, state == pgstate.Primary))
	n.AwaitState(state)
}

func TestCopy(t *testing.T) {
	a := postgrestest.Primary(t)
	restartForLogical(a, pgstate.Setup{}, pgstate.Primary)
	b := a.Standby(t, "b")
	restartForLogical(b, a.Following(), pgstate.Standby)
	declared := []config.Slot{{Name: "cdc", Type: "logical", Database: "postgres", Plugin: "test_decoding"}}
	leading := Situation{Declared: declared, Holds: true, HoldsLogical: true, Leads: true}
	following := Situation{Declared: declared, Holds: true, HoldsLogical: true, Current: true}
	original, copier := NewKeeper(a.Ctx, a.Server), NewKeeper(b.Ctx, b.Server)
	a.SQL(`CREATE TABLE public.t (id int)`)
	a.Must(postgres.Poll(a.Ctx, func() (bool, error) {
		outcome, err := original.Tend(a.Ctx, leading)
		following.Published = outcome.Positions
		return outcome.Positions["cdc"] != 0, err
	}))
	a.Must(postgres.Poll(a.Ctx, func() (bool, error) { return original.creating.Load() == nil, nil }))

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
	const consume = `SELECT string_agg(substring(data FROM ':(\d+)$'), ' ') FROM pg_logical_slot_get_changes('cdc', NULL, NULL)`
	commitFirst := begin("1")
	a.SQL(`CHECKPOINT`)
	commitSecond := begin("2")
	commitFirst()
	a.SQL(`CHECKPOINT`)
	a.SQL(consume)
	a.SQL(consume)
	commitSecond()
	a.SQL(`CHECKPOINT`)

	order := Order{Source: Source{ConnURL: a.Config.ConnURL, Role: a.Config.Rewind}, MaxSlots: 10, Rejoin: func(context.Context) {}}
	copyWith := func(restart func() error) error {
		outcome, err := copier.Tend(b.Ctx, following)
		b.Must(err)
		order.Slots, order.Restart = outcome.Missing, func(context.Context, []string) error { return restart() }
		return copier.Copy(b.Ctx, order)
	}
	a.SQL(`SELECT pg_advisory_lock(x'70676261746f6e'::int8)`)
	if err := copyWith(func() error { return errors.New("restarted out of turn") }); !errors.Is(err, ErrLater) {
		t.Fatal(err)
	}
	a.SQL(`SELECT pg_advisory_unlock_all()`)
	inTurn := func(restart func() error) (err error) {
		b.Must(postgres.Poll(b.Ctx, func() (bool, error) { err = copyWith(restart); return !errors.Is(err, ErrLater), nil }))
		return err
	}

	refused := errors.New("refused")
	if err := inTurn(func() error { return refused }); !errors.Is(err, refused) {
		t.Fatal(err)
	}
	copier = NewKeeper(b.Ctx, b.Server)
	_, err := copier.Tend(b.Ctx, following)
	b.Must(err)
	if _, err := os.Stat(copier.slotDir("cdc")); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("an interrupted copy was left for the next start to find: %v", err)
	}

	b.Must(inTurn(func() error {
		restartForLogical(b, a.Following(), pgstate.Standby)
		return nil
	}))
	end := a.AwaitState(pgstate.Primary).Flushed
	b.Await("replay", func(o pgstate.Observation) bool { return o.Replayed >= end })
	b.SQL(`SELECT pg_promote()`)
	if got := b.SQL(consume); got != "2" {
		t.Errorf("the promoted copy gives the rows %q, not the one that was unread", got)
	}
}
