package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

func TestThreeAgentsStartedAtOnceMakeOneCluster(t *testing.T) {
	s, primary := begin(t, lab.Options{})

	keys, err := s.Keys(s.ctx)
	s.must(err)
	for _, node := range s.Nodes {
		s.must(node.Expect(s.ctx, "SELECT system_identifier FROM pg_control_system()", keys["initialize"].Value))
	}
	s.must(primary.Expect(s.ctx, "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'quorum'", "2"))
	s.must(require(strings.HasPrefix(s.sql(primary, "SHOW synchronous_standby_names"), "ANY 1 "), "one of two standbys should acknowledge"))
	s.end()
}

func TestASingleNodeRestartsItsOwnPostgreSQL(t *testing.T) {
	// With no bin_dir, its programs are found on PATH.
	s, only := begin(t, lab.Options{Nodes: 1, Local: lab.Settings{"postgresql.bin_dir": ""}})

	s.must(only.Kill(lab.PostgreSQL))
	s.acknowledged()
	s.stop(only, syscall.SIGTERM)
	s.must(only.StartAgent())
	s.end()
}

func TestOfTwoNodesEitherCarriesOnAlone(t *testing.T) {
	s, first := begin(t, lab.Options{Nodes: 2})

	s.must(first.Lose(s.ctx))
	second := s.successorOf(first)
	s.must(first.Mend(s.ctx))
	s.same("the primary", s.whole(), second)

	s.must(first.AvoidEtcdLead(s.ctx))
	s.must(first.Lose(s.ctx))
	s.same("the writer", s.acknowledged(), second)
	s.must(first.Mend(s.ctx))
	s.same("the primary", s.end(), second)
}

func TestFiveNodesSurviveTheLossOfTwo(t *testing.T) {
	s, primary := begin(t, lab.Options{Nodes: 5})
	standby := s.Others(primary)[0]
	s.must(require(strings.HasPrefix(s.sql(primary, "SHOW synchronous_standby_names"), "ANY 2 "), "two of four standbys should acknowledge"))

	s.must(primary.Lose(s.ctx))
	s.must(standby.Lose(s.ctx))
	s.successorOf(primary)
	s.must(primary.Mend(s.ctx))
	s.must(standby.Mend(s.ctx))
	s.end()
}

func TestAnIdleClusterIsSilentAndHasNoLag(t *testing.T) {
	s, primary := begin(t, lab.Options{Dynamic: lab.Settings{"loop_wait": 1, "standby_stall_timeout": 2}})
	s.stopWrites()
	restful := func() error {
		for _, node := range s.Nodes {
			status, err := node.Status(s.ctx)
			if err != nil {
				return err
			}
			if !status.Settled {
				return require(false, "%s is not settled: %s", node, status.Doing)
			}
		}
		return nil
	}
	s.eventually(restful)
	time.Sleep(time.Second) // for lines still in the pipe

	idle := time.Now()
	s.throughout(6*time.Second, restful)
	s.none("lines from an idle cluster", s.Log.Lines().Since(idle).Decisions())
	for _, standby := range s.Others(primary) {
		// PostgreSQL writes a record of its own now and then.
		s.eventually(func() error {
			status, err := standby.Status(s.ctx)
			if err != nil {
				return err
			}
			lag := status.Lag
			return require(lag != nil && lag.ReceiveBytes == 0 && lag.ReplayBytes == 0 && lag.Seconds == 0, "%s has a lag of %+v", standby, lag)
		})
	}
	s.startWrites()
	s.end()
}
