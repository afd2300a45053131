// Package postgrestest runs real servers for the tests of packages built on postgres.
package postgrestest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/pgtest"
	"github.com/pgbaton/pgbaton/internal/postgres"
)

// A Node is a server that ends with its test.
type Node struct {
	*postgres.Server
	Config config.PostgreSQL
	// Ctx bounds every wait of the test.
	Ctx context.Context
	// Pid is the latest postmaster's, and Exits counts calls of OnExit.
	Pid   int
	Exits atomic.Int32

	t        *testing.T
	logPath  string
	statuses sync.Map
}

// Must ends the test on an error.
func (n *Node) Must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

// Empty returns a node with no data.
func Empty(t *testing.T) *Node { return newNode(t, "a") }

func newNode(t *testing.T, name string) *Node {
	t.Helper()
	root, port := t.TempDir(), pgtest.FreePort(t)
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	n := &Node{t: t, Ctx: ctx, logPath: filepath.Join(root, "log"), Config: config.PostgreSQL{
		Name: name, Scope: "test", ListenAddresses: []string{"127.0.0.1"}, Port: port,
		ConnURL: fmt.Sprintf("postgres://127.0.0.1:%d/postgres", port), Database: "postgres",
		DataDir: filepath.Join(root, "data"), ConfigDir: filepath.Join(root, "data"),
		BinDir: pgtest.BinDir(t), PGPass: filepath.Join(root, "pgpass"),
		Superuser:   config.Role{Username: "postgres", Password: "it's\n\\ é; --"},
		Replication: config.Role{Username: "repl icator", Password: `a:b\' c`},
		Rewind:      config.Role{Username: "rewinder", Password: "$$"},
		Parameters:  map[string]string{"unix_socket_directories": "", "fsync": "off", "shared_buffers": "8MB", "wal_keep_size": "16MB"},
		ClusterWide: map[string]string{}, Recovery: map[string]string{},
	}}
	dir, err := datadir.Open(n.Config.DataDir, pgbin.Dir(n.Config.BinDir), hclog.NewNullLogger())
	n.Must(err)
	n.Server = postgres.New(postgres.Options{Dir: dir, Launcher: launcher{n}, Config: n.Config, OnExit: func() { n.Exits.Add(1) }})
	t.Cleanup(func() {
		if err := n.Stop(context.Background(), 2*time.Second); err != nil {
			t.Error(err)
		}
		n.Close()
		if log, err := os.ReadFile(n.logPath); err == nil && t.Failed() {
			t.Logf("log of %s:\n%s", name, log[max(0, len(log)-2000):])
		}
	})
	return n
}

// Primary returns a running primary.
func Primary(t *testing.T) *Node {
	t.Helper()
	n := newNode(t, "a")
	n.Must(n.Bootstrap(n.Ctx, &config.Bootstrap{Initdb: []string{"--no-sync", "--wal-segsize=1", "--encoding=UTF8", "--locale=C"}}))
	n.Must(n.Start(n.Ctx, pgstate.Setup{}, true))
	n.AwaitState(pgstate.Primary)
	return n
}

// Following is the Setup of a standby of n.
func (n *Node) Following() pgstate.Setup {
	return pgstate.Setup{Upstream: pgstate.Upstream{Name: n.Config.Name, ConnURL: n.Config.ConnURL}, StandbyList: "nobody"}
}

// Standby returns a streaming copy of n.
func (n *Node) Standby(t *testing.T, name string) *Node {
	t.Helper()
	s := newNode(t, name)
	keywords, err := pgbin.Keywords(n.Config.ConnURL, n.Config.Replication)
	s.Must(err)
	s.Must(s.Dir().Create(s.Ctx, func(dir string) error {
		command := pgbin.Dir(s.Config.BinDir).Command(s.Ctx, "pg_basebackup", "-D", dir, "-c", "fast", "-N", "-d", pgbin.Conninfo(keywords))
		command.Env = append(pgbin.Env(), "PGPASSWORD="+n.Config.Replication.Password)
		if out, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	}))
	s.Must(s.Start(s.Ctx, n.Following(), false))
	s.Await("streaming", func(o pgstate.Observation) bool { return o.Streaming })
	return s
}

// Await returns the first observation that satisfies ok.
func (n *Node) Await(what string, ok func(pgstate.Observation) bool) (o pgstate.Observation) {
	n.t.Helper()
	if postgres.Poll(n.Ctx, func() (bool, error) { o = n.Observe(n.Ctx); return ok(o), nil }) != nil {
		n.t.Fatalf("%s never came; last seen: %+v", what, o)
	}
	return o
}

// AwaitState returns the first observation in a state.
func (n *Node) AwaitState(state pgstate.State) pgstate.Observation {
	n.t.Helper()
	return n.Await(fmt.Sprint("state ", state), func(o pgstate.Observation) bool { return o.State == state })
}

// Client connects as an application would.
func (n *Node) Client() (*pgx.Conn, error) {
	target, err := pgx.ParseConfig(n.Config.ConnURL)
	n.Must(err)
	target.User, target.Password = n.Config.Superuser.Username, n.Config.Superuser.Password
	clear(target.RuntimeParams)
	conn, err := pgx.ConnectConfig(n.Ctx, target)
	if err == nil {
		n.t.Cleanup(func() { postgres.Disconnect(conn) })
	}
	return conn, err
}

// SQL runs statements and returns the first value of the last one, if any.
func (n *Node) SQL(statements string) (value string) {
	n.t.Helper()
	n.Must(n.Chores().Do(n.Ctx, func(conn *pgx.Conn) error {
		results, err := conn.PgConn().Exec(n.Ctx, statements).ReadAll()
		if err == nil && len(results[len(results)-1].Rows) > 0 {
			value = string(results[len(results)-1].Rows[0][0])
		}
		return err
	}))
	return value
}

type launcher struct{ node *Node }

func (l launcher) Start(_ context.Context, path string, args, env []string) (int, error) {
	log, err := os.OpenFile(l.node.logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return 0, err
	}
	defer func() { _ = log.Close() }()
	command := exec.Command(path, args...)
	command.Env, command.Stderr = env, log
	if err := command.Start(); err != nil {
		return 0, err
	}
	l.node.Pid = command.Process.Pid
	go func() {
		_ = command.Wait() // The status tells.
		l.node.statuses.Store(command.Process.Pid, command.ProcessState.Sys())
	}()
	return command.Process.Pid, nil
}

func (l launcher) ExitStatus(ctx context.Context, pid int) (status syscall.WaitStatus, known bool) {
	err := postgres.Poll(ctx, func() (bool, error) {
		value, _ := l.node.statuses.Load(pid)
		status, known = value.(syscall.WaitStatus)
		return known, nil
	})
	return status, err == nil
}
