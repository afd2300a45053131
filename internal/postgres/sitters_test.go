package postgres_test

import (
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"time"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
	"github.com/pgbaton/pgbaton/internal/procs"
)

func TestIdleSessionsLeaveBeforeTheShutdownBegins(t *testing.T) {
	a := postgrestest.Primary(t)
	open := func() (*pgx.Conn, *procs.Process) {
		client, err := a.Client()
		a.Must(err)
		process, err := procs.Open(int(client.PgConn().PID()))
		a.Must(err)
		t.Cleanup(process.Close)
		return client, process
	}
	_, quick := open()
	_, slow := open()
	worker, _ := open()
	_, err := worker.Exec(a.Ctx, `CREATE TABLE t (); SELECT pg_sleep(1.1)`)
	a.Must(err)
	transaction, err := worker.Begin(a.Ctx)
	a.Must(err)

	// While this one is slow to exit, the server must go on working.
	postgres.Signal(slow.Pid, syscall.SIGSTOP)
	stopped := make(chan error, 1)
	go func() { stopped <- a.Stop(a.Ctx, time.Hour) }()
	<-quick.Exited()
	if _, err = transaction.Exec(a.Ctx, `INSERT INTO t DEFAULT VALUES`); err != nil {
		t.Errorf("a session in a transaction was ended with the idle ones: %v", err)
	}
	postgres.Signal(slow.Pid, syscall.SIGCONT)
	a.Must(<-stopped)
	a.AwaitState(pgstate.Stopped)
}
