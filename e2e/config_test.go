package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// place writes a file in a node's home, and returns its path there.
func (s *story) place(node *lab.Host, name, text string) string {
	s.t.Helper()
	path := filepath.Join(s.Home, name)
	s.must(os.MkdirAll(filepath.Dir(node.Path(path)), 0o755))
	s.must(os.WriteFile(node.Path(path), []byte(text), 0o644))
	return path
}

// fileHas waits until a node's file holds a text.
func (s *story) fileHas(node *lab.Host, path, text string) {
	s.t.Helper()
	s.eventually(func() error {
		content, err := os.ReadFile(node.Path(path))
		return require(strings.Contains(string(content), text), "%s lacks %q (%v):\n%s", path, text, err, content)
	})
}

func (s *story) pgbatonRefuses(node *lab.Host, because string, args ...string) {
	s.t.Helper()
	output, err := node.Run(s.ctx, append([]string{"pgbaton"}, args...)...)
	s.must(require(err != nil && strings.Contains(output, because), "pgbaton %v: want a refusal with %q, got %v:\n%s", args, because, err, output))
}

// leadsWith starts an agent by a command line of the test's own, and waits until its node is the primary.
func (s *story) leadsWith(node *lab.Host, args ...string) {
	s.t.Helper()
	var err error
	node.Agent, err = node.Start(args...)
	s.must(err)
	s.eventually(func() error { return node.Check(s.ctx, "/primary") })
}

func TestConfigFromADirectoryAndVariablesIsReloaded(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 1, SmallSegments: true})
	node := s.Nodes[0]
	dir, logFile := filepath.Join(s.Home, "conf.d"), filepath.Join(s.Home, "log", "patroni.log")
	s.place(node, "conf.d/20-site.yaml", fmt.Sprintf("\ufefflog: {dir: %s, type: json, mode: 0600, level: WARNING, static_fields: {site: north}}\r\n"+
		"postgresql: {parameters: {work_mem: 5MB}}\r\n", filepath.Dir(logFile)))
	s.must(node.WriteConfig(filepath.Join(dir, "10-base.yml"), lab.Settings{
		"scope": "outranked", "postgresql.parameters.work_mem": "1MB",
		"postgresql.authentication.superuser.password":        "outranked",
		"postgresql.authentication.replication.password":      nil,
		"postgresql.authentication.replication.password_file": s.place(node, "replication.secret", lab.ReplicationPassword+"\r\n"),
	}))
	with := func(args ...string) []string {
		return append([]string{
			"env", "PATRONI_SCOPE=" + lab.Scope, "PATRONI_SUPERUSER_PASSWORD_FILE=" + s.place(node, "superuser.secret", lab.SuperuserPassword+"\n"),
		}, args...)
	}
	printed := s.run(node, with("pgbaton", "--validate-config", "--print", dir)...)
	s.must(require(strings.Contains(printed, "work_mem: 5MB") && !strings.Contains(printed, "outranked"), "--print gave:\n%s", printed))

	s.leadsWith(node, with("pgbaton", dir)...)
	s.becomes(node, "show work_mem", "5MB")
	s.run(node, "env", "PGPASSWORD="+lab.ReplicationPassword, "psql", "-h", node.IP, "-U", lab.Replicator, "-c", "select")
	s.must(require(strings.Contains(s.run(node, with("pgbatonctl", "-c", dir, "list")...), node.Name), "pgbatonctl does not list %s", node))
	started := s.startedAt(node)
	s.pgbatonRefuses(node, "address already in use", "--validate-config", dir)
	_, err := node.RunAsRoot(s.ctx, "pgbaton", "--validate-config", "-i", dir)
	s.must(err)

	reload := func(text string) {
		s.place(node, "conf.d/30-change.yml", text)
		s.must(node.Signal(syscall.SIGHUP, lab.Agent))
	}
	shows := func(text string) error {
		_, answer, err := node.Get(s.ctx, "/patroni")
		return require(strings.Contains(answer, text), "/patroni lacks %s (%v): %s", text, err, answer)
	}
	before, _ := os.ReadFile(node.Path(logFile)) // at WARNING there may be none yet
	s.must(require(!strings.Contains(string(before), `"INFO"`), "the log is not at WARNING:\n%s", before))
	reload("log: {level: INFO}\ntags: {rack: seventh}\npostgresql: {parameters: {work_mem: 6MB}}")
	s.fileHas(node, logFile, `"levelname":"INFO","message":"reloaded the configuration","site":"north"`)
	s.becomes(node, "show work_mem", "6MB")
	s.eventually(func() error { return shows("seventh") })

	reload("log: {lveel: INFO}\ntags: {rack: eighth}\npostgresql: {parameters: {work_mem: 7MB}}")
	s.fileHas(node, logFile, `30-change.yml:1: log.lveel: unknown key; did you mean \"level\"?`)
	s.pgbatonRefuses(node, "log.lveel", "--validate-config", "-i", dir)
	s.throughout(time.Second, func() error { return node.Expect(s.ctx, "show work_mem", "6MB") })
	s.must(shows("seventh"))
	s.same("PostgreSQL's start", s.startedAt(node), started)
	s.same("the log file's mode", strings.TrimSpace(s.run(node, "stat", "-c", "%a", logFile)), "600")
	s.neverLogged("reloaded the configuration")
}

func TestConfigGeneratedFromARunningServerTakesItOver(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 1})
	node := s.Nodes[0]
	s.run(node, "initdb", "--no-sync", "--wal-segsize=1", "-D", s.DataDir, "-U", lab.Superuser, "-A", "scram-sha-256",
		"--pwfile", s.place(node, "superuser.secret", lab.SuperuserPassword))
	s.run(node, "sh", "-ec", `cd "$0"; echo "host all all all scram-sha-256" >>pg_hba.conf; echo "$1" >>postgresql.conf`, s.DataDir,
		"listen_addresses = '*'\nmax_connections = 77\nwork_mem = 9MB\narchive_command = 'cp ''%p'' /x # y'\nunix_socket_directories = '"+s.Home+"'")
	s.run(node, "pg_ctl", "start", "-D", s.DataDir, "-t", "90", "-l", filepath.Join(s.Home, "postgres.log"))
	s.sql(node, "create table kept as select 42 n")
	started := s.startedAt(node)

	file, dsn := filepath.Join(s.Home, "generated.yml"), "--dsn=host="+node.IP
	printed := s.run(node, "pgbaton", "--generate-config", dsn)
	s.must(require(strings.Contains(printed, `archive_command: "cp '%p' /x # y"`) && !strings.Contains(printed, lab.SuperuserPassword), "it printed:\n%s", printed))
	s.run(node, "env", "PATRONI_SCOPE="+lab.Scope, "PATRONI_NAME="+node.Name, "PATRONI_ETCD3_HOSTS="+node.IP, "pgbaton", "--generate-config", dsn, file)
	s.same("the file's mode", strings.TrimSpace(s.run(node, "stat", "-c", "%a", file)), "600")
	s.pgbatonRefuses(node, "was left alone", "--generate-config", dsn, file)
	s.same("what validation says", s.run(node, "pgbaton", "--validate-config", "-i", file), "")

	s.leadsWith(node, "pgbaton", file)
	s.sql(node, "insert into kept values (1)")
	s.becomes(node, "select sum(n) || current_setting('max_connections') || current_setting('work_mem') from kept", "43779MB")
	s.same("PostgreSQL's start", s.startedAt(node), started)
	s.neverLogged(lab.SuperuserPassword)
}

func TestConfigSamplesRun(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 2})
	// Each node founds a cluster of its own: one from a saved sample, one from a printed one, which has no passwords.
	for i, redirect := range []string{"", ">"} {
		node, file := s.Nodes[i], filepath.Join(s.Home, "sample.yml")
		s.run(node, "env", "PATRONI_SCOPE="+node.Name, "PATRONI_ETCD3_HOSTS="+node.IP, "sh", "-c", "pgbaton --generate-sample-config "+redirect+file)
		s.same("what validation says", s.run(node, "pgbaton", "--validate-config", file), "")
		s.leadsWith(node, "pgbaton", file)
	}
}
