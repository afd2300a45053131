package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

func TestRollingRestartOrdersTheLimits(t *testing.T) {
	s, primary := begin(t, lab.Options{})
	change := func(connections, senders string) {
		s.t.Helper()
		s.ctl("edit-config", "--force", "-p", "max_connections="+connections, "-p", "max_wal_senders="+senders)
		for _, node := range s.Nodes {
			s.eventually(func() error {
				keys, err := s.Keys(s.ctx)
				if err != nil {
					return err
				}
				return require(hasField(keys["members/"+node.Name].Value, "pending_restart"), "%s has no pending restart", node)
			})
		}
	}
	roll := func(want string, steps int) {
		s.t.Helper()
		output := s.ctl("restart", lab.Scope, "--rolling", "--pending", "--force")
		s.must(require(strings.Count(output, "\nStep ") == steps, "want %d steps:\n%s", steps, output))
		s.same("the number of voters", len(s.voters()), 2)
		for _, node := range s.Nodes {
			s.same("the limits on "+node.Name, s.sql(node, "SELECT current_setting('max_connections') || ' ' || current_setting('max_wal_senders')"), want)
		}
	}

	change("150", "10")
	roll("150 10", 3)
	successor := s.whole()
	s.must(require(successor != primary, "raising a limit made no switchover"))
	change("120", "10")
	roll("120 10", 3)
	change("110", "15")
	roll("110 15", 5)
	s.same("the primary", s.whole(), successor)
	s.neverLogged("insufficient parameter settings")

	// Half-way through a raise, the one standby that has the new limit takes over.
	change("130", "15")
	s.ctl("restart", lab.Scope, primary.Name, "--force")
	s.whole()
	halfWay := time.Now()
	s.ctl("failover", "--candidate", primary.Name, "--force")
	s.same("the primary", s.end(), primary)
	for _, node := range s.Nodes {
		s.same("max_connections on "+node.Name, s.sql(node, "SHOW max_connections"), "130")
	}
	s.noCloneSince(halfWay)
}
