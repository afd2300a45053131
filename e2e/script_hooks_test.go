package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// shellScript writes a program that every host can run, and returns its path.
func (s *story) shellScript(name, body string) string {
	s.t.Helper()
	path := filepath.Join(s.Shared, name)
	s.must(os.WriteFile(path, []byte("#!/bin/sh\n"+body+"\n"), 0o755))
	return path
}

// hookCalls returns the lines that a node's hooks have added to $HOME/calls.
func (s *story) hookCalls(node *lab.Host) []string {
	content, _ := os.ReadFile(node.Path(filepath.Join(s.Home, "calls"))) // It is missing before the first.
	return slices.DeleteFunc(strings.Split(string(content), "\n"), func(line string) bool { return line == "" })
}

// hooksRan waits until exactly these have run on a node, and forgets them.
func (s *story) hooksRan(node *lab.Host, want ...string) {
	s.t.Helper()
	s.eventually(func() error {
		return require(slices.Equal(s.hookCalls(node), want), "%s has run %q, not %q", node, s.hookCalls(node), want)
	})
	s.must(os.RemoveAll(node.Path(filepath.Join(s.Home, "calls"))))
}

func TestScriptsHooksFollowEveryChangeOfRole(t *testing.T) {
	s := stage(t, lab.Options{})
	hang, veto := filepath.Join(s.Shared, "hang"), filepath.Join(s.Shared, "veto")
	callback := s.shellScript("callback", `[ $1 = on_stop ] && sleep 0.5
echo "$1 $2" >>$HOME/calls
[ "$3" = `+lab.Scope+` ] || echo "wrong scope" >>$HOME/calls
[ -e `+hang+` ] && tail -f /dev/null
exit 1`)
	settings := lab.Settings{
		"postgresql.before_stop":   s.shellScript("before_stop", `pg_isready -h 127.0.0.1 && echo before_stop >>$HOME/calls; exit 1`),
		"postgresql.pre_promote":   s.shellScript("pre_promote", `rm `+veto+` && echo vetoed >>$HOME/calls && exit 7; echo pre_promote >>$HOME/calls`),
		"bootstrap.post_bootstrap": s.shellScript("post_bootstrap", `psql "$1" -c 'CREATE ROLE `+lab.Replicator+`' && psql -h 127.0.0.1 -c 'CREATE TABLE seeded ()' postgres postgres`),
	}
	for _, action := range []string{"on_start", "on_stop", "on_restart", "on_reload", "on_role_change"} {
		settings["postgresql.callbacks."+action] = callback
	}
	for _, node := range s.Nodes {
		s.configure(node, settings)
	}
	first := s.launch()
	second, third := s.Others(first)[0], s.Others(first)[1]
	s.sql(third, "TABLE seeded")
	s.hooksRan(first, "on_start primary")
	s.hooksRan(second, "on_start replica")
	s.hooksRan(third, "on_start replica")

	s.must(third.Signal(syscall.SIGHUP, lab.Agent))
	s.hooksRan(third, "on_reload replica")
	s.ask(first, http.MethodPost, "/restart", "{}", http.StatusOK)
	s.hooksRan(first, "before_stop", "on_restart primary")
	s.whole()

	s.must(first.Switchover(s.ctx, second))
	s.hooksRan(first, "before_stop", "on_stop primary", "on_role_change replica")
	s.hooksRan(second, "pre_promote", "on_role_change primary")
	s.whole()

	// From here on no callback returns. A new agent adopts the primary, and announces it.
	s.must(os.WriteFile(hang, nil, 0o644))
	s.stop(second, syscall.SIGUSR2)
	s.must(second.StartAgent())
	s.hooksRan(second, "on_start primary")
	for _, node := range []*lab.Host{first, third} {
		s.stop(node, syscall.SIGUSR2)
		s.must(node.StartAgent())
		s.hooksRan(node, "on_start replica")
		s.whole()
	}

	// The primary is cut off, and the first to be elected is vetoed.
	s.must(os.WriteFile(veto, nil, 0o644))
	cutAt := time.Now()
	s.must(second.Isolate(s.ctx))
	winner := s.successorOf(second)
	loser := s.Others(second, winner)[0]
	s.hooksRan(winner, "pre_promote", "on_role_change primary")
	s.logs(winner, cutAt, "on_start replica was killed")
	s.eventually(func() error {
		return require(s.count(winner, lab.Program("tail")) == 1, "the killed callback's child lives")
	})
	s.logs(loser, cutAt, "pre_promote on "+loser.Name+" failed (exit status 7)")
	s.must(require(!slices.Contains(s.hookCalls(loser), "on_role_change primary"), "%s was called primary", loser))
	s.hooksRan(second, "on_stop primary")
	s.must(os.Remove(hang))
	s.must(second.Reconnect(s.ctx))
	s.hooksRan(second, "on_role_change replica")
	s.end()

	s.stop(second, syscall.SIGTERM)
	s.same("what had run when the agent exited", strings.Join(s.hookCalls(second), ", "), "before_stop, on_stop replica")
}
