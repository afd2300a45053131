package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// patroniOptions are a cluster as a careful user of Patroni would have it.
func patroniOptions(nodes int, more lab.Settings) lab.Options {
	dynamic := lab.Settings{"ttl": 20, "loop_wait": 1, "retry_timeout": 5, "synchronous_mode": true, "postgresql.use_pg_rewind": true}
	for path, value := range more {
		dynamic[path] = value
	}
	return lab.Options{Nodes: nodes, Dynamic: dynamic, Patroni: patroniCommand()}
}

func patroniCommand() string { return cmp.Or(os.Getenv("PATRONI"), "patroni") }

// pause returns once every member has noticed.
func (s *story) pause(through *lab.Host, paused bool) {
	s.t.Helper()
	s.patchConfig(through, fmt.Sprintf(`{"pause":%t}`, paused))
	for _, node := range s.Nodes {
		s.eventually(func() error {
			keys, err := s.Keys(s.ctx)
			if err != nil {
				return err
			}
			return require(hasField(keys["members/"+node.Name].Value, "pause") == paused, "%s has not noticed", node)
		})
	}
}

// swap replaces a node's agent with the other kind, and waits until that has published itself.
func (s *story) swap(node *lab.Host, signal syscall.Signal) {
	s.t.Helper()
	s.must(node.Signal(signal, lab.Agent))
	s.exitStatus(node)
	if node.Patroni == "" {
		node.Patroni = patroniCommand()
	} else {
		node.Patroni = ""
	}
	s.must(node.StartAgent())
	s.eventually(func() error {
		keys, err := s.Keys(s.ctx)
		if err != nil {
			return err
		}
		return require(hasField(keys["members/"+node.Name].Value, "pgbaton") == (node.Patroni == ""), "%s has not published itself", node)
	})
}

func (s *story) startTimes() []string {
	s.t.Helper()
	var times []string
	for _, node := range s.Nodes {
		times = append(times, s.startedAt(node))
	}
	return times
}

func TestPatroniIsReplacedUnderWritesAndPutBack(t *testing.T) {
	s, primary := begin(t, patroniOptions(3, lab.Settings{"postgresql.parameters.work_mem": "7MB"}))
	started := s.startTimes()
	before, err := s.Keys(s.ctx)
	s.must(err)
	swapAll := func() {
		s.pause(primary, true)
		for _, node := range append(s.Others(primary), primary) {
			s.swap(node, syscall.SIGTERM)
			s.eventually(func() error { return primary.Check(s.ctx, "/primary") })
			s.acknowledged()
		}
		s.pause(primary, false)
		s.same("the primary", s.whole(), primary)
	}

	swapAll() // whole now demands an armed key
	after, err := s.Keys(s.ctx)
	s.must(err)
	for _, field := range []string{"ttl", "synchronous_mode", "postgresql"} {
		s.same(field+" in /config", fieldOf(after["config"].Value, field), fieldOf(before["config"].Value, field))
	}
	s.same("work_mem", s.sql(primary, "SHOW work_mem"), "7MB")
	for _, node := range s.Nodes {
		s.same("a pending restart on "+node.Name, hasField(after["members/"+node.Name].Value, "pending_restart"), false)
	}

	swapAll()
	s.undisturbed(primary)
	s.must(require(slices.Equal(s.startTimes(), started), "PostgreSQL was restarted"))

	// Patroni is in charge again, and the record that pgbaton left behind misleads nobody later.
	s.switchOverByREST(primary, s.node(s.voters()[0]))
	primary = s.whole()
	swapAll()
	s.end()
}

func TestPatroniLeaderIsReplacedFirstWithNoPause(t *testing.T) {
	s, primary := begin(t, patroniOptions(2, lab.Settings{"synchronous_mode": false}))
	started := s.startTimes()
	for _, node := range []*lab.Host{primary, s.Others(primary)[0]} {
		s.swap(node, syscall.SIGKILL)
		s.same("the primary", s.whole(), primary)
	}
	s.patchConfig(primary, `{"synchronous_mode":"quorum"}`)
	s.same("the primary", s.whole(), primary)
	s.undisturbed(primary)
	s.must(require(slices.Equal(s.startTimes(), started), "PostgreSQL was restarted"))
	s.end()
}

func TestPatroniAndPgbatonFailOverToEachOther(t *testing.T) {
	s, theirs := begin(t, patroniOptions(2, nil))
	ours := s.Others(theirs)[0]
	s.swap(ours, syscall.SIGKILL)
	s.whole()
	asked := time.Now()
	s.ask(ours, http.MethodPost, "/reinitialize", "{}", http.StatusOK) // Patroni must let its only voter go first
	s.logs(ours, asked, "cloning")
	s.whole()
	mixed := time.Now()

	for _, turn := range [][2]*lab.Host{{theirs, ours}, {ours, theirs}} {
		s.switchOverByREST(turn[0], turn[1])
		s.same("the primary", s.whole(), turn[1])
	}
	for _, turn := range [][2]*lab.Host{{theirs, ours}, {ours, theirs}} {
		s.must(turn[0].Lose(s.ctx))
		s.same("the successor", s.successorOf(turn[0]), turn[1])
		s.must(turn[0].Mend(s.ctx))
		s.same("the primary", s.whole(), turn[1])
	}
	s.noCloneSince(mixed)
	s.end()
}

func TestPatroniWaitsForAnAsynchronousPrimaryToRestart(t *testing.T) {
	s, primary := begin(t, patroniOptions(2, lab.Settings{"synchronous_mode": false}))
	s.swap(primary, syscall.SIGKILL)
	s.whole()
	s.must(primary.Kill(lab.PostgreSQL))
	s.becomes(primary, currentTimeline, "00000002")
	s.same("the primary", s.whole(), primary)

	// Patroni cannot confirm who led last, and need not.
	s.stopWrites()
	s.startWrites()
	s.must(s.DeleteKeys(s.ctx))
	s.same("the primary", s.end(), primary)
	s.undisturbed(primary)
}

// A trial of pgbaton leaves a record that names Patroni's leader of the time.
func TestPatroniFailoverOutdatesAnOldRecord(t *testing.T) {
	s, first := begin(t, patroniOptions(2, lab.Settings{"synchronous_mode": false}))
	second := s.Others(first)[0]
	s.mayLoseCommits = true
	for range 2 {
		s.swap(second, syscall.SIGKILL)
		s.whole()
	}
	s.stop(first, syscall.SIGTERM)
	s.successorOf(first)
	s.sql(second, "CREATE TABLE later AS SELECT 1")
	s.eventually(func() error {
		keys, err := s.Keys(s.ctx)
		return cmp.Or(err, require(strings.Contains(keys["history"].Value, second.Name), "/history lacks the failover"))
	})
	s.stop(second, syscall.SIGTERM)

	first.Patroni, second.Patroni = "", ""
	s.must(first.StartAgent())
	s.says(first, "waiting for a leader")
	s.must(second.StartAgent())
	s.same("the primary", s.end(), second)
	s.becomes(first, "TABLE later", "1")
}

func TestPatroniClusterIsTakenOverCold(t *testing.T) {
	s, primary := begin(t, patroniOptions(2, lab.Settings{"synchronous_mode_strict": true}))
	s.stopWrites()
	for _, node := range append(s.Others(primary), primary) {
		s.stop(node, syscall.SIGTERM)
		node.Patroni = ""
	}
	cold := time.Now()
	s.launch()
	s.noCloneSince(cold)
	s.end()
}

func TestPatroniAndPgbatonKeepEachOtherFailsafe(t *testing.T) {
	s, theirs := begin(t, patroniOptions(2, lab.Settings{"failsafe_mode": true}))
	ours := s.Others(theirs)[0]
	s.swap(ours, syscall.SIGKILL)
	for _, primary := range []*lab.Host{theirs, ours} {
		if s.whole() != primary {
			s.switchOverByREST(theirs, ours)
			s.whole()
		}
		s.stopWrites()
		s.startWrites()
		s.StopEtcd()
		s.throughout(23*time.Second, func() error { return primary.Expect(s.ctx, "SELECT pg_is_in_recovery()", "f") })
		s.acknowledged()
		s.must(s.StartEtcd())
		s.same("the primary", s.whole(), primary)
		s.undisturbed(primary)
	}
	s.end()
}

func (s *story) switchOverByREST(leader, candidate *lab.Host) {
	s.t.Helper()
	s.ask(leader, http.MethodPost, "/switchover", lab.SwitchoverBody(leader, candidate), http.StatusOK)
}
