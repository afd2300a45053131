package promote

import (
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/pgtest"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var detached = pgstate.Setup{StandbyList: "nobody"}

func TestDrainThenPromote(t *testing.T) {
	a := postgrestest.Primary(t)
	a.SQL(`CREATE TABLE public.t (n int)`)
	b := a.Standby(t, "b")
	write := func(statement string) {
		a.SQL(statement)
		flushed := a.AwaitState(pgstate.Primary).Flushed
		b.Await("the WAL", func(o pgstate.Observation) bool { return o.Received >= flushed })
	}
	const insert = `INSERT INTO public.t SELECT generate_series(1, 20000)`
	awaitReplay := func(want pgstate.Replay) {
		b.Await("held-up replay", func(o pgstate.Observation) bool { return o.Replay == want })
	}
	reconfigure := func() { b.Must(b.Configure(b.Ctx, a.Following())) }
	hold := func(query string) {
		b.Config.Parameters["max_standby_streaming_delay"] = "-1"
		b.Config.Parameters["max_standby_archive_delay"] = "-1"
		reconfigure()
		client, err := b.Client()
		b.Must(err)
		_, err = client.Exec(b.Ctx, query)
		b.Must(err)
	}

	for _, obstacle := range []struct {
		name  string
		stage func()
	}{
		{"none", func() { write(insert) }},
		{"paused replay", func() {
			b.SQL(`SELECT pg_wal_replay_pause()`)
			write(insert)
		}},
		{"a conflicting lock", func() {
			hold(`BEGIN; SELECT count(*) FROM t`)
			write(`TRUNCATE public.t; ` + insert)
			awaitReplay(pgstate.Held)
		}},
		{"a conflicting snapshot", func() {
			hold(`BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
			a.SQL(`DELETE FROM public.t`)
			write(insert)
			// Any snapshot on the primary can keep one vacuum from removing the rows.
			b.Await("held-up replay", func(o pgstate.Observation) bool {
				a.SQL(`VACUUM public.t`)
				return o.Replay == pgstate.Held
			})
		}},
		{"delayed replay", func() {
			b.Config.Recovery["recovery_min_apply_delay"] = "1h"
			reconfigure()
			write(insert)
			awaitReplay(pgstate.Held)
			clear(b.Config.Recovery)
		}},
		{"a hanging restore_command", func() {
			write(insert)
			mark := filepath.Join(t.TempDir(), "running")
			b.Config.Recovery["restore_command"] = "touch " + mark + "; sleep 600 # %f"
			reconfigure()
			// The startup process reloads in its own time, and tries the archive only when a stream ends.
			b.Await("the command", func(pgstate.Observation) bool {
				a.SQL(`SELECT pg_terminate_backend(pid) FROM pg_stat_replication`)
				_, err := os.Stat(mark)
				return err == nil
			})
			clear(b.Config.Recovery)
		}},
		{"a restart with unreplayed WAL and no WAL sender", func() {
			b.SQL(`SELECT pg_wal_replay_pause()`)
			write(insert)
			b.Must(b.Stop(b.Ctx, time.Minute))
			b.Config.ClusterWide["max_wal_senders"] = "0" // Raised to the primary's.
			b.Must(b.Start(b.Ctx, detached, false))
			b.AwaitState(pgstate.Standby)
			for {
				conn, err := b.ConnectReplication(b.Ctx)
				if err != nil {
					return
				}
				t.Cleanup(func() { _ = conn.Close(b.Ctx) })
			}
		}},
	} {
		t.Log(obstacle.name)
		reconfigure()
		b.Await("streaming", func(o pgstate.Observation) bool { return o.Streaming })
		obstacle.stage()
		pid := b.Pid
		data, err := Drain(b.Ctx, b.Server, detached)
		b.Must(err)
		const count = `SELECT count(*) FROM public.t`
		if got, want := b.SQL(count), a.SQL(count); got != want {
			t.Fatalf("%s: drained with %s of %s rows", obstacle.name, got, want)
		}
		a.SQL(insert)
		o := b.AwaitState(pgstate.Standby)
		if o.Streaming || o.Upstream || o.Replayed != data.End.LSN || data.End.Timeline != 1 || data.Torn || b.Pid != pid {
			t.Fatalf("%s: drained to %+v, then saw %+v", obstacle.name, data, o)
		}
	}

	data, err := Promote(b.Ctx, b.Server, pgstate.Setup{StandbyList: "ANY 1 (a)"})
	b.Must(err)
	if o := b.AwaitState(pgstate.Primary); o.Timeline != 2 || o.StandbyList != "ANY 1 (a)" || data.History.Tip().Timeline != 2 || data.Standby {
		t.Errorf("promoted to %+v, %+v", data, o)
	}
	b.Must(Checkpoint(b.Ctx, b.Server))
	if got := b.SQL(`SELECT timeline_id FROM pg_control_checkpoint()`); got != "2" {
		t.Errorf("the checkpoint is on timeline %s", got)
	}
	if _, err := Drain(b.Ctx, b.Server, detached); err == nil {
		t.Error("a primary was drained")
	}
}

// The startup process can fall asleep just before its receiver's last flush.
func TestDrainWaitsForWALThatReplayHasNotSeen(t *testing.T) {
	a := postgrestest.Primary(t)
	b := a.Standby(t, "b")
	b.Must(b.Stop(b.Ctx, time.Minute))
	b.Config.Parameters["wal_retrieve_retry_interval"] = "1min"
	b.Must(b.Start(b.Ctx, detached, false))
	b.Await("the end of WAL", func(o pgstate.Observation) bool { return o.State == pgstate.Standby && o.Replay == pgstate.Starved })
	startup, err := strconv.Atoi(b.SQL(`SELECT pid FROM pg_stat_activity WHERE backend_type = 'startup'`))
	b.Must(err)
	b.Must(postgres.Poll(b.Ctx, func() (bool, error) {
		postgres.Signal(startup, syscall.SIGCONT)
		time.Sleep(10 * time.Millisecond)
		postgres.Signal(startup, syscall.SIGSTOP)
		return b.SQL(`SELECT pg_sleep(0.01); SELECT wait_event FROM pg_stat_activity WHERE backend_type = 'startup'`) ==
			"RecoveryRetrieveRetryInterval", nil
	}))

	a.SQL(`CREATE TABLE public.late ()`)
	flushed := a.AwaitState(pgstate.Primary).Flushed
	segments, err := filepath.Glob(filepath.Join(a.Dir().WALDir(), "0*"))
	a.Must(err)
	for _, segment := range segments {
		content, err := os.ReadFile(segment)
		a.Must(err)
		a.Must(os.WriteFile(filepath.Join(b.Dir().WALDir(), filepath.Base(segment)), content, 0o600))
	}
	time.AfterFunc(500*time.Millisecond, func() { postgres.Signal(startup, syscall.SIGCONT) })
	data, err := Drain(b.Ctx, b.Server, detached)
	b.Must(err)
	if data.End.LSN < flushed {
		t.Errorf("drained to %s, but holds WAL up to %s", data.End, flushed)
	}
}
