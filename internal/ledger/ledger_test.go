package ledger_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/ledger"
	"github.com/pgbaton/pgbaton/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startServer(t *testing.T) (addr string) {
	t.Helper()
	dir, port := filepath.Join(t.TempDir(), "data"), pgtest.FreePort(t)
	run := func(program string, args ...string) {
		if out, err := exec.Command(filepath.Join(pgtest.BinDir(t), program), args...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", program, err, out)
		}
	}
	run("initdb", "--no-sync", "--username=postgres", "--auth=trust", dir)
	run("pg_ctl", "start", "-D", dir, "-l", os.DevNull, "-o", fmt.Sprintf("-p %d -h 127.0.0.1 -k ''", port))
	t.Cleanup(func() { run("pg_ctl", "stop", "-D", dir, "-m", "immediate") })
	return fmt.Sprint("127.0.0.1:", port)
}

func TestOnlyCleanCommitsAreAcknowledgedAndALostOneIsFound(t *testing.T) {
	addr := startServer(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	admin, err := pgx.Connect(ctx, "postgres://postgres@"+addr+"/postgres?sslmode=disable&synchronous_commit=local")
	must(t, err)
	defer func() { _ = admin.Close(ctx) }()
	execute := func(statement string, args ...any) {
		_, err := admin.Exec(ctx, statement, args...)
		must(t, err)
	}
	writes, err := ledger.Start(ctx, ledger.Config{User: "postgres", Servers: []ledger.Server{
		{Name: "down", Addr: fmt.Sprint("127.0.0.1:", pgtest.FreePort(t))}, {Name: "up", Addr: addr},
	}})
	must(t, err)
	defer writes.Stop()
	first, err := writes.WaitAck(ctx, time.Now())
	must(t, err)
	if first.Server != "up" || first.Timeline != 1 {
		t.Errorf("the first acknowledgement is %+v", first)
	}

	// PostgreSQL reports a commit whose wait is cancelled as done, with a warning.
	execute("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
	execute("SELECT pg_reload_conf()")
	cancelWait := func() {
		for cancelled := 0; cancelled == 0; time.Sleep(20 * time.Millisecond) {
			must(t, admin.QueryRow(ctx, "SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'").Scan(&cancelled))
		}
	}
	cancelWait()
	before := len(writes.Acks())
	cancelWait()
	cancelWait()
	if after := len(writes.Acks()); after != before {
		t.Errorf("%d cancelled waits were acknowledged", after-before)
	}

	execute("DELETE FROM "+ledger.Table+" WHERE id = $1", first.ID)
	missing, err := writes.Missing(ctx, "up")
	must(t, err)
	if !slices.Equal(missing, []int64{first.ID}) {
		t.Errorf("missing: got %v, want only %d", missing, first.ID)
	}
}
