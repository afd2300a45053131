package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// pgBackRestBinDir has the newest PostgreSQL that Debian 12's pgBackRest knows.
const pgBackRestBinDir = "/usr/lib/postgresql/15/bin"

// backUpAnAccident fills a repository from a server on the clients' host, and
// returns the moment before its table was emptied.
func (s *story) backUpAnAccident(pgbackrest string) (before string) {
	run := func(command string) string { return strings.TrimSpace(s.run(s.Clients, "sh", "-ec", command)) }
	sql := func(statement string) string { return run(fmt.Sprintf("psql -h $HOME -Atc %q", statement)) }
	run(`initdb --no-sync --wal-segsize=1 -A trust -U postgres -D $HOME/data
		pg_ctl start -D $HOME/data -l $HOME/log -o "-k $HOME -c listen_addresses= -c max_connections=150 -c archive_mode=on \
			-c archive_command='` + pgbackrest + ` archive-push %p'"`)
	sql("CREATE TABLE notes AS SELECT 'in the backup' AS note")
	run("echo id >$HOME/data/pgsql_tmp.id.pgbaton; " + pgbackrest + " stanza-create; " + pgbackrest + " backup")
	sql("SELECT pg_sleep(1)") // A backup's time is in whole seconds, and must be before the target.
	sql("INSERT INTO notes VALUES ('in the archive')")
	before = sql("SELECT now()")
	sql("DELETE FROM notes")
	run(pgbackrest + " check; pg_ctl stop -D $HOME/data")
	return before
}

func TestScriptsRestoreWithPgBackRest(t *testing.T) {
	for _, program := range []string{"pgbackrest", filepath.Join(pgBackRestBinDir, "postgres")} {
		if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "" {
			t.Skipf("%v; run scripts/need companions", err)
		}
	}
	s := stage(t, lab.Options{Nodes: 2, BinDir: pgBackRestBinDir})
	repository, settings := filepath.Join(s.Shared, "repository"), filepath.Join(s.Shared, "pgbackrest.conf")
	s.must(os.WriteFile(settings, fmt.Appendf(nil, "[global]\nrepo1-path=%s\nrepo1-bundle=y\ncompress-type=lz4\nstart-fast=y\n"+
		"log-level-file=off\nlock-path=%s\nspool-path=%[2]s\n[lab]\npg1-path=%s\npg1-socket-path=%[2]s\n", repository, s.Home, s.DataDir), 0o644))
	pgbackrest := "pgbackrest --stanza=lab --config=" + settings
	before := s.backUpAnAccident(pgbackrest)
	manifest, err := os.ReadFile(filepath.Join(repository, "backup/lab/latest/backup.manifest"))
	s.must(err)
	s.same("whether a backup holds the data's identity", strings.Contains(string(manifest), "id.pgbaton"), false)
	primary, replica := s.Nodes[0], s.Nodes[1]
	for _, node := range s.Nodes {
		s.configure(node, lab.Settings{
			"bootstrap.method": "pitr",
			"bootstrap.pitr": map[string]any{
				"command": pgbackrest + " restore --type=time '--target=" + before + "'", "no_params": true, "keep_existing_recovery_conf": true,
			},
			"postgresql.create_replica_methods":        []string{"pgbackrest", "basebackup"},
			"postgresql.pgbackrest":                    map[string]any{"command": pgbackrest + " --delta restore", "keep_data": true, "no_params": true, "no_leader": true},
			"postgresql.recovery_conf.restore_command": pgbackrest + " archive-get %f %p",
			"postgresql.parameters.archive_mode":       "on",
			"postgresql.parameters.archive_command":    pgbackrest + " archive-push %p",
		})
	}
	const notes, restored = "SELECT string_agg(note, ', ' ORDER BY note) FROM notes", "in the archive, in the backup"

	// The replica's backup is of timeline 1, whose archive goes on to the accident.
	s.launchLedBy(primary)
	s.same("the primary's notes", s.sql(primary, notes), restored)
	s.same("the replica's notes", s.sql(replica, notes), restored)
	s.same("the number of restores", len(s.decisions(replica, time.Time{}).With("method=pgbackrest")), 1)
	s.neverLogged("rewinding")
	s.neverLogged("trying the next method")
	s.stopWrites()

	dataID := func() string {
		status, err := replica.Status(s.ctx)
		s.must(err)
		return status.DataID
	}
	// reinit reports whether a file that never changes was left where it was.
	reinit := func() (inPlace bool) {
		file, err := os.Open(replica.Path(filepath.Join(s.DataDir, "base/1/PG_VERSION")))
		s.must(err)
		defer func() { _ = file.Close() }() // Held open, its inode is not reused.
		oldID := dataID()
		s.ask(replica, http.MethodPost, "/reinitialize", "{}", http.StatusOK)
		s.eventually(func() error { return require(dataID() != oldID && dataID() != "", "the data has its old identity") })
		s.whole()
		s.same("the replica's notes", s.sql(replica, notes), restored)
		was, err := file.Stat()
		s.must(err)
		is, err := os.Stat(file.Name())
		s.must(err)
		return os.SameFile(was, is)
	}
	s.same("whether a delta restore worked in place", reinit(), true)
	s.neverLogged("trying the next method")

	backups := filepath.Join(repository, "backup")
	s.must(os.Rename(backups, backups+".away"))
	s.same("whether pg_basebackup worked in place", reinit(), false)
	s.logs(replica, time.Time{}, "trying the next method")
	s.startWrites()
	s.end()

	// Both nodes are lost, and one is rebuilt from the repository alone.
	s.must(os.Rename(backups+".away", backups))
	s.sql(primary, "INSERT INTO notes VALUES ('archived last')")
	s.run(primary, "sh", "-c", pgbackrest+" check")
	s.must(primary.Kill(lab.Agent, lab.Guard, lab.PostgreSQL))
	s.must(replica.Kill(lab.Agent, lab.Guard, lab.PostgreSQL))
	s.run(replica, "rm", "-r", s.DataDir)
	s.must(replica.StartAgent())
	s.becomes(replica, notes, "archived last, "+restored)
	s.says(replica, "waiting for ")
	s.ask(replica, http.MethodPost, "/failover", fmt.Sprintf(`{"candidate":%q,"accept_data_loss":true}`, replica.Name), http.StatusOK)
	s.same("the new primary's notes", s.sql(replica, notes), "archived last, "+restored)
}
