package postgres_test

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/pgtest"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
	"github.com/pgbaton/pgbaton/internal/procs"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func TestConfigure(t *testing.T) {
	t.Setenv("PGOPTIONS", "-c no_such_thing=1")
	a := postgrestest.Primary(t)

	const hostile = "x'\nport = 1 # \\' \\"
	a.Config.Parameters["app.text"] = hostile
	a.Config.Parameters["no_such_parameter"] = "1"
	a.Config.Parameters["include"] = "missing.conf"
	a.Config.Parameters["a = 1\nb"] = "1"
	a.Config.Parameters["trace_notify"] = "on"
	reconfigure(a, pgstate.Setup{})
	a.Must(os.WriteFile(filepath.Join(a.Config.DataDir, "postgresql.auto.conf"),
		[]byte("synchronous_standby_names = 'other'\nlocal_preload_libraries = ''\n"), 0o600))
	a.Must(a.Configure(a.Ctx, pgstate.Setup{Closed: true, StandbyList: `ANY 1 ("b")`}))
	b := a.Standby(t, "b") // A closed server can be copied and followed.
	if got := a.SQL(`SELECT current_setting('app.text') || current_setting('trace_notify')`); got != hostile+"on" {
		t.Errorf("the parameters became %q", got)
	}
	_, err := a.Client()
	wantError(t, err, "closed to new sessions")
	a.Await("b's vote", func(o pgstate.Observation) bool { return len(o.Senders) == 1 && o.Senders[0].SyncState == "quorum" })

	// A frozen sender cannot reload, so it has to go before Configure ends.
	sender, _ := strconv.Atoi(a.SQL(`SELECT pid FROM pg_stat_replication`))
	postgres.Signal(sender, syscall.SIGSTOP)
	time.AfterFunc(700*time.Millisecond, func() { postgres.Signal(sender, syscall.SIGCONT) })
	a.Must(a.Configure(a.Ctx, pgstate.Setup{StandbyList: `ANY 1 ("c")`}))
	if got := a.SQL(`SELECT count(*) FROM pg_stat_replication WHERE sync_priority > 0`); got != "0" {
		t.Error("b still votes")
	}
	client, err := a.Client()
	a.Must(err)
	a.Must(a.Configure(a.Ctx, pgstate.Setup{Role: cluster.RoleReplica, Closed: true}))
	a.Must(client.Ping(a.Ctx))
	a.Must(a.Configure(a.Ctx, pgstate.Setup{Role: cluster.RolePrimary, Closed: true}))
	if client.Ping(a.Ctx) == nil {
		t.Error("a session outlived the closing of a primary")
	}

	b.Must(b.Stop(b.Ctx, time.Minute))
	wantError(t, b.Start(b.Ctx, pgstate.Setup{}, true), "must be promoted")

	wantError(t, a.Configure(a.Ctx, pgstate.Setup{StandbyList: "ANY (("}), "kept synchronous_standby_names")
	a.Must(os.WriteFile(filepath.Join(a.Config.DataDir, "postgresql.base.conf"), []byte("not a setting at all\n"), 0o600))
	wantError(t, a.Configure(a.Ctx, pgstate.Setup{}), "postgresql.base.conf line 1")
}

func TestWaysToStop(t *testing.T) {
	a := postgrestest.Primary(t)
	restart := func() {
		a.Must(a.Start(a.Ctx, pgstate.Setup{}, true))
		a.AwaitState(pgstate.Primary)
	}
	backend := func() int {
		client, err := a.Client()
		a.Must(err)
		return int(client.PgConn().PID())
	}

	a.Observe(a.Ctx) // The first look ends with another query.
	observer, _ := strconv.Atoi(a.SQL(`SELECT pid FROM pg_stat_activity WHERE query LIKE '%pg_postmaster_start_time%' AND pid <> pg_backend_pid()`))
	postgres.Signal(observer, syscall.SIGSTOP)
	a.AwaitState(pgstate.Silent)
	postgres.Signal(observer, syscall.SIGCONT)
	a.AwaitState(pgstate.Primary)

	orphan, err := procs.Open(backend())
	a.Must(err)
	defer orphan.Close()
	a.Must(orphan.Signal(syscall.SIGSTOP))
	a.Must(syscall.Kill(a.Pid, syscall.SIGKILL))
	if o := a.AwaitState(pgstate.Stopped); o.ChildCrashed || orphan.Alive() {
		t.Errorf("killed postmaster: %+v, orphan alive: %t", o, orphan.Alive())
	}
	a.Await("OnExit", func(pgstate.Observation) bool { return a.Exits.Load() == 1 })

	// The orphans count as users of the shared memory until they are reaped.
	a.Await("a restart", func(o pgstate.Observation) bool {
		if o.State == pgstate.Stopped {
			a.Must(a.Start(a.Ctx, pgstate.Setup{}, true))
		}
		return o.State == pgstate.Primary
	})
	a.Must(syscall.Kill(backend(), syscall.SIGKILL))
	if o := a.AwaitState(pgstate.Stopped); !o.ChildCrashed {
		t.Errorf("killed backend: %+v", o)
	}

	a.Config.Parameters["archive_mode"], a.Config.Parameters["archive_command"] = "on", "sleep 600"
	restart()
	a.SQL(`SELECT pg_switch_wal()`)
	a.Must(a.Stop(a.Ctx, time.Hour))
	if o := a.Observe(a.Ctx); o.State != pgstate.Stopped || o.ChildCrashed {
		t.Errorf("stopped with a hung archiver: %+v", o)
	}

	failsWith := func(text string) {
		t.Helper()
		a.Must(a.Start(a.Ctx, pgstate.Setup{}, true))
		if o := a.AwaitState(pgstate.Stopped); o.ChildCrashed || !strings.Contains(o.Detail, text) {
			t.Errorf("got %+v, want a failed start with %q", o, text)
		}
	}
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", a.Config.Port))
	a.Must(err)
	wantError(t, a.CheckPort(), "already in use")
	failsWith("already in use")
	a.Must(listener.Close())
	a.Must(os.WriteFile(filepath.Join(a.Config.DataDir, "pg_hba.conf"), []byte("nonsense\n"), 0o600))
	failsWith("pg_hba.conf")
	a.Must(os.WriteFile(filepath.Join(a.Config.DataDir, "postgresql.auto.conf"), []byte("work_mem = plenty\n"), 0o600))
	failsWith("work_mem")
}

func TestMoreAcknowledgementsBindEverySender(t *testing.T) {
	a := postgrestest.Primary(t)
	a.Must(a.Configure(a.Ctx, pgstate.Setup{StandbyList: `ANY 1 ("b","c")`}))
	a.Standby(t, "b")
	a.Await("b's vote", func(o pgstate.Observation) bool { return len(o.Senders) == 1 && o.Senders[0].State == "streaming" })
	const senderPid = `SELECT pid FROM pg_stat_replication`
	pid := a.SQL(senderPid)
	a.Must(a.Configure(a.Ctx, pgstate.Setup{StandbyList: `ANY 2 ("b","c")`}))
	if a.SQL(senderPid) != pid {
		t.Fatal("a healthy sender was ended")
	}
	a.Must(a.Configure(a.Ctx, pgstate.Setup{StandbyList: `ANY 1 ("b","c")`}))

	// Frozen in mid-round, a sender would finish that round by the old list.
	sender, _ := strconv.Atoi(pid)
	a.Must(postgres.Poll(a.Ctx, func() (bool, error) {
		postgres.Signal(sender, syscall.SIGCONT)
		postgres.Signal(sender, syscall.SIGHUP)
		time.Sleep(time.Duration(rand.IntN(300)) * time.Microsecond)
		postgres.Signal(sender, syscall.SIGSTOP)
		return a.SQL(`SELECT pg_sleep(0.01); SELECT wait_event IS NULL FROM pg_stat_activity WHERE pid = `+pid) == "t", nil
	}))
	var thawed atomic.Bool
	time.AfterFunc(200*time.Millisecond, func() {
		thawed.Store(true)
		postgres.Signal(sender, syscall.SIGCONT)
	})
	a.Must(a.Configure(a.Ctx, pgstate.Setup{StandbyList: `ANY 2 ("b","c")`}))
	if !thawed.Load() {
		t.Error("Configure ended while a sender still counted one acknowledgement")
	}
}

func TestAServerIsNotCalledStoppedWhileASessionLives(t *testing.T) {
	a := postgrestest.Primary(t)
	client, err := a.Client()
	a.Must(err)
	session := int(client.PgConn().PID())
	postgres.Signal(session, syscall.SIGSTOP)
	stopped := make(chan error, 1)
	go func() { stopped <- a.Stop(a.Ctx, time.Hour) }()
	a.Await("the stop to begin", func(o pgstate.Observation) bool { return o.State != pgstate.Primary })
	for began := time.Now(); time.Since(began) < 300*time.Millisecond; time.Sleep(10 * time.Millisecond) {
		if o := a.Observe(a.Ctx); o.State == pgstate.Stopped {
			t.Errorf("with a session that could still commit: %+v", o)
			break
		}
	}
	postgres.Signal(session, syscall.SIGCONT)
	a.AwaitState(pgstate.Stopped)
	a.Must(<-stopped)
	if data, err := a.Dir().Inspect(a.Ctx); err != nil || !data.Clean || a.Exits.Load() != 1 {
		t.Errorf("after the stop: %+v, %v, and %d calls of OnExit", data, err, a.Exits.Load())
	}
}

func TestALookAfterConfigureShowsTheNewList(t *testing.T) {
	a := postgrestest.Primary(t)
	var admin int
	a.Must(a.Admin().Do(a.Ctx, func(conn *pgx.Conn) error {
		admin = int(conn.PgConn().PID())
		return nil
	}))
	// As when the postmaster loses the CPU after it has told only some of its children.
	postgres.Signal(a.Pid, syscall.SIGSTOP)
	defer postgres.Signal(a.Pid, syscall.SIGCONT)
	setup, configured := pgstate.Setup{StandbyList: `ANY 1 ("b")`}, make(chan error, 1)
	go func() { configured <- a.Configure(a.Ctx, setup) }()
	for ; len(configured) == 0; time.Sleep(5 * time.Millisecond) {
		postgres.Signal(admin, syscall.SIGHUP)
	}
	a.Must(<-configured)
	if o := a.Observe(a.Ctx); o.StandbyList != setup.StandbyList {
		t.Errorf("the list is %q, which would be taken for tampering", o.StandbyList)
	}
}
