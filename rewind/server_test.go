package rewind

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// A server is a real PostgreSQL with its Repairer.
type server struct {
	*Repairer
	t    *testing.T
	port int
	cfg  config.PostgreSQL
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newServer(t *testing.T, stateInside bool) *server {
	s := &server{t: t, port: pgtest.FreePort(t)}
	s.cfg.Replication.Username, s.cfg.Rewind.Username = "postgres", "rewinder"
	s.cfg.BasebackupArgs, s.cfg.Methods = []string{"--no-sync"}, []config.Method{{Name: "basebackup"}}
	path, bin := filepath.Join(t.TempDir(), "data"), pgbin.Dir(pgtest.BinDir(t))
	if stateInside {
		must(t, os.MkdirAll(filepath.Join(path, "pgsql_tmp.pgbaton"), 0o700))
	}
	dir, err := datadir.Open(path, bin, hclog.NewNullLogger())
	must(t, err)
	s.Repairer = New(Options{dir, bin, func() config.PostgreSQL { return s.cfg }, func(cluster.Progress) {}, hclog.NewNullLogger()})
	t.Cleanup(func() {
		_, _ = bin.Output(context.Background(), "pg_ctl", "stop", "-D", path, "-m", "immediate")
		dir.Close()
	})
	return s
}

func newPrimary(t *testing.T, stateInside bool) *server {
	s := newServer(t, stateInside)
	must(t, s.dir.Create(t.Context(), func(dir string) error {
		s.run("initdb", "-D", dir, "-U", "postgres", "-A", "trust", "--no-sync", "--wal-segsize=1")
		return os.WriteFile(filepath.Join(dir, "postgresql.conf"), []byte("fsync=off\nwal_log_hints=on\nshared_buffers=8MB\n"+
			"wal_keep_size=64MB\nlisten_addresses='127.0.0.1'\nunix_socket_directories=''\nwal_retrieve_retry_interval=50\n"), 0o600)
	}))
	s.start(nil)
	s.sql(`CREATE TABLE t (v text); CREATE ROLE rewinder LOGIN;
		GRANT EXECUTE ON FUNCTION pg_ls_dir(text,bool,bool), pg_stat_file(text,bool), pg_read_binary_file(text),
		pg_read_binary_file(text,bigint,bigint,bool) TO rewinder`)
	return s
}

func (s *server) newStandby(args ...string) *server {
	standby := newServer(s.t, false)
	standby.cfg.BasebackupArgs = append(standby.cfg.BasebackupArgs, args...)
	must(s.t, standby.Clone(s.t.Context(), Order{From: s.upstream()}))
	standby.follow(s)
	return standby
}

func (s *server) run(name string, args ...string) {
	s.t.Helper()
	if _, err := s.bin.Output(s.t.Context(), name, args...); err != nil {
		log, _ := os.ReadFile(s.dir.Path() + ".log")
		s.t.Fatalf("%v\n%s", err, log)
	}
}

func (s *server) start(upstream *server) {
	options := fmt.Sprintf("-p %d", s.port)
	if upstream != nil {
		must(s.t, os.WriteFile(filepath.Join(s.dir.Path(), datadir.StandbySignal), nil, 0o600))
		options += fmt.Sprintf(" -c primary_conninfo='host=127.0.0.1 user=postgres port=%d'", upstream.port)
	}
	s.run("pg_ctl", "start", "-D", s.dir.Path(), "-l", s.dir.Path()+".log", "-o", options)
}

func (s *server) stop(mode string) { s.run("pg_ctl", "stop", "-D", s.dir.Path(), "-m", mode) }
func (s *server) promote()         { s.sql("SELECT pg_promote()"); s.sql("CHECKPOINT") }

// follow starts s as a standby and waits until it has exactly the leader's rows.
func (s *server) follow(leader *server) {
	s.t.Helper()
	const rows = "SELECT string_agg(v, ',' ORDER BY v) FROM t"
	s.start(leader)
	leader.sql("INSERT INTO t VALUES (random()::text)")
	s.await(rows, leader.sql(rows))
}

func (s *server) sql(query string) string {
	s.t.Helper()
	conn, err := pgconn.Connect(s.t.Context(), s.upstream().ConnURL+"?user=postgres")
	must(s.t, err)
	defer func() { _ = conn.Close(s.t.Context()) }()
	results, err := conn.Exec(s.t.Context(), query).ReadAll()
	must(s.t, err)
	if rows := results[len(results)-1].Rows; len(rows) > 0 {
		return string(rows[0][0])
	}
	return ""
}

func (s *server) await(query, want string) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); s.sql(query) != want; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("%s gives %q, want %q", query, s.sql(query), want)
		}
	}
}

func (s *server) upstream() pgstate.Upstream {
	return pgstate.Upstream{Name: "leader", ConnURL: fmt.Sprintf("postgres://127.0.0.1:%d/postgres", s.port)}
}

func (s *server) source() Source {
	data, err := s.dir.Describe(s.t.Context())
	must(s.t, err)
	return Source{SystemID: data.SystemID, History: data.History, Checkpointed: true}
}

func (s *server) expect(want Way, source Source) (pgstate.Data, Verdict) {
	s.t.Helper()
	data, err := s.dir.Inspect(s.t.Context())
	must(s.t, err)
	verdict := Judge(data, source, true)
	if verdict.Way != want {
		s.t.Fatalf("verdict %+v, want way %d, for %+v", verdict, want, data)
	}
	return data, verdict
}
