package e2e

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// ctlAnswering runs pgbatonctl with answers on its standard input, and checks its exit status and a part of its output.
func (s *story) ctlAnswering(answers string, status int, want string, args ...string) {
	s.t.Helper()
	output, err := s.Clients.Run(s.ctx, append([]string{"sh", "-c", `printf %s "$0" | pgbatonctl "$@"`, answers, "-c", s.ConfigFile}, args...)...)
	got := 0
	if exit, failed := errors.AsType[*lab.ExitError](err); failed {
		got, err = exit.Status, nil
	}
	s.must(err)
	s.must(require(got == status && strings.Contains(output, want), "pgbatonctl %q should exit %d and say %q, but exits %d:\n%s", args, status, want, got, output))
}

func (s *story) ctlSays(want string, args ...string) {
	s.t.Helper()
	s.ctlAnswering("", 0, want, args...)
}

func (s *story) ctlFails(want string, args ...string) {
	s.t.Helper()
	s.ctlAnswering("", 1, want, args...)
}

// ctlComesToSay is for what members publish in their own time.
func (s *story) ctlComesToSay(want string, args ...string) {
	s.t.Helper()
	s.eventually(func() error {
		output, err := s.Ctl(s.ctx, args...)
		return errors.Join(err, require(strings.Contains(output, want), "pgbatonctl %q does not say %q:\n%s", args, want, output))
	})
}

func TestCtlShowsAndSteersACluster(t *testing.T) {
	const later = "2100-01-01T00:00:00+00:00"
	s, primary := begin(t, lab.Options{Nodes: 2})
	standby := s.Others(primary)[0]

	s.ctlComesToSay(standby.IP+"\tQuorum Standby\tstreaming\t1\t", "list", "-f", "tsv")
	s.ctlSays("| + "+standby.Name, "topology")
	s.ctlComesToSay(standby.Name+" would take over, and lose no commit", "explain")
	s.ctlSays(primary.Name+": pgbaton ", "version", lab.Scope)
	s.ctlSays("host="+standby.IP+" port=5432\n", "dsn", "-r", "replica")
	s.ctlSays("__start_pgbatonctl", "completion", "bash")

	s.ctlSays("a;b\nFalse;None\n", "query", "-c", "SELECT pg_is_in_recovery() a, NULL b", "--delimiter", ";")
	s.ctlAnswering("SELECT 1; SELECT 1.50 n, pg_is_in_recovery() r, current_database() d", 0, `[{"d": "template1", "n": 1.50, "r": true}]`,
		"query", "-m", standby.Name, "-d", "template1", "-f", "-", "--format", "json")
	s.ctlFails("division by zero", "query", "-c", "SELECT 1/0")
	s.ctlAnswering("wrong\n", 1, "password authentication failed", "query", "-U", lab.Superuser, "--password", "-c", "SELECT 1")

	s.ctlAnswering("y\n", 0, "+    work_mem: 7MB\n", "edit-config", "-p", "work_mem=7MB")
	s.becomes(standby, "SHOW work_mem", "7MB")
	s.ctlFails("work_mem", "edit-config", "-p", "work_mem=plenty", "--force", "-q")
	s.ctlSays("work_mem: 7MB\n", "show-config")
	s.configure(standby, lab.Settings{"tags.rack": "r7"})
	s.ctlSays("Reload request received", "reload", lab.Scope, standby.Name, "--force")
	s.ctlComesToSay("rack: r7", "list")

	s.ctlSays("Success: cluster management is paused", "pause", "--wait")
	s.ctlSays(" Maintenance mode: on", "list")
	s.ctlFails("already paused", "pause")
	s.ctlSays("Success: cluster management is resumed", "resume", "--wait")

	s.ctlSays("Success: restart scheduled", "restart", lab.Scope, standby.Name, "--scheduled", later, "--force")
	s.ctlComesToSay(later, "list")
	s.ctlSays("Success: flush scheduled restart for member "+standby.Name, "flush", lab.Scope, "restart", "--force")
	s.ctlSays("Switchover scheduled at: "+later, "switchover", "--scheduled", later, "--force")
	s.ctlSays("Success: scheduled switchover deleted", "flush", lab.Scope, "switchover")
	s.ctlSays("Skipped", "restart", lab.Scope, "--pending", "--force")
	s.undisturbed(primary)

	started := s.startedAt(standby)
	s.ctlAnswering("\ny\n\n", 0, "Success: restart on member "+standby.Name, "restart", lab.Scope, "-r", "replica")
	s.must(require(s.startedAt(standby) != started, "%s was not restarted", standby))
	s.whole()

	before, err := standby.Status(s.ctx)
	s.must(err)
	s.ctlSays("Reinitialize is completed on: "+standby.Name, "reinit", lab.Scope, standby.Name, "--wait", "--force")
	after, err := standby.Status(s.ctx)
	s.must(errors.Join(err, require(after.DataID != before.DataID, "%s has its old data", standby)))
	s.same("the receiver's status", s.sql(standby, "SELECT status FROM pg_stat_wal_receiver"), "streaming")
	s.whole()

	s.ctlAnswering("\n\n\ny\n", 0, `Successfully switched over to "`+standby.Name, "switchover")
	s.same("the primary", s.whole(), standby)
	s.ctlComesToSay("\t"+standby.Name+"\ta switchover was requested\t", "history", "-f", "tsv")
	s.ctlSays("Successfully failed over", "failover", "--candidate", primary.Name, "--force")
	s.same("the primary", s.whole(), primary)

	s.must(s.Clients.CutPort(s.ctx, 8008, primary))
	s.ctlSays("the request goes to etcd instead", "switchover", "--force")
	s.must(s.Clients.Reconnect(s.ctx))
	s.same("the primary", s.end(), standby)
}

func TestCtlNeedsConsentToLoseCommits(t *testing.T) {
	s, primary := begin(t, lab.Options{Nodes: 2})
	standby := s.Others(primary)[0]

	// The primary goes on alone, and so has commits that nobody else does.
	s.stop(standby, syscall.SIGTERM)
	s.acknowledged()
	s.stopWrites()
	s.stop(primary, syscall.SIGTERM)
	s.must(standby.StartAgent())
	s.ctlComesToSay("--accept-data-loss", "explain")
	s.ctlFails("could lose acknowledged commits", "failover", "--candidate", standby.Name, "--force")
	s.same("the standby's recovery", s.sql(standby, "SELECT pg_is_in_recovery()"), "t")
	s.ctlAnswering("y\ny\naccept data loss\n", 0, "Successfully failed over", "failover", "--candidate", standby.Name)
	s.same("the primary", s.whole(primary), standby)
}

func TestCtlDemotesPromotesAndRemovesACluster(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 1})
	s.must(s.StartAgents())
	node := s.whole()

	s.ctlSays("Standby Leader", "demote-cluster", "--restore-command", "false", "--force")
	s.same("recovery", s.sql(node, "SELECT pg_is_in_recovery()"), "t")
	s.ctlAnswering("y\n", 0, "Success: cluster is promoted", "promote-cluster")
	s.same("recovery", s.sql(node, "SELECT pg_is_in_recovery()"), "f")

	s.stop(node, syscall.SIGTERM)
	s.ctlAnswering("lab\nYes I am aware\n"+node.Name+"\n", 0, "state directories", "remove", lab.Scope)
	keys, err := s.Keys(s.ctx)
	s.must(err)
	s.same("the number of keys", len(keys), 0)
}

func TestCtlSteersAMixedCluster(t *testing.T) {
	s, theirs := begin(t, patroniOptions(2, nil))
	ours := s.Others(theirs)[0]
	s.swap(ours, syscall.SIGKILL)
	s.whole()

	s.ctlSays(theirs.Name+": Patroni ", "version", lab.Scope)
	s.ctlComesToSay("the guarantees are Patroni's", "explain")
	s.ctlSays("Success", "pause", "--wait")
	s.ctlSays("Success", "resume", "--wait")
	s.ctlSays("Configuration changed", "edit-config", "-p", "max_connections=120", "--force")
	s.ctlSays("Success: rolling restart", "restart", lab.Scope, "--rolling", "--force")
	for _, node := range s.Nodes {
		s.same("max_connections on "+node.Name, s.sql(node, "SHOW max_connections"), "120")
	}
	s.end()
}
