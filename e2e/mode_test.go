package e2e

import (
	"testing"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

func TestModeOnPromotesItsSynchronousStandby(t *testing.T) {
	s, primary := begin(t, lab.Options{Dynamic: lab.Settings{"synchronous_mode": true}})
	voter := s.voters()[0]
	s.must(primary.Expect(s.ctx, "SELECT string_agg(application_name, ',') FROM pg_stat_replication WHERE sync_state = 'sync'", voter))

	s.must(primary.Lose(s.ctx))
	s.same("the successor", s.successorOf(primary).Name, voter)
	s.must(primary.Mend(s.ctx))
	s.end()
}

func TestModeOffFailsOverOnTheLeaseWithOneWriter(t *testing.T) {
	s, primary := begin(t, lab.Options{Dynamic: lab.Settings{
		"synchronous_mode": false, "ttl": 20, "loop_wait": 2, "retry_timeout": 3, "maximum_lag_on_failover": 1 << 30,
	}})
	s.must(primary.Expect(s.ctx, "SHOW synchronous_standby_names", ""))

	// A planned handover loses nothing even in this mode.
	s.must(primary.Switchover(s.ctx, nil))
	primary = s.whole()
	s.must(s.hasAll(primary, s.writes))

	s.mayLoseCommits = true
	s.must(primary.Isolate(s.ctx))
	s.successorOf(primary)
	s.must(primary.Mend(s.ctx))
	s.end()
}

func TestAStalledOnlyStandbyIsDroppedBeforeCommitsResume(t *testing.T) {
	s, primary := begin(t, lab.Options{Nodes: 2})
	standby := s.Others(primary)[0]

	for range 2 {
		s.must(standby.Freeze(lab.PostgreSQL))
		s.acknowledged()
		s.same("the number of voters once commits have resumed", len(s.voters()), 0)
		s.must(standby.Thaw())
		s.whole()
	}
	s.undisturbed(primary)
	s.end()
}

func TestStrictModeBlocksCommitsRatherThanGoOnAlone(t *testing.T) {
	s, primary := begin(t, lab.Options{Nodes: 2, Dynamic: lab.Settings{"synchronous_mode_strict": true}})
	standby := s.Others(primary)[0]

	s.must(standby.Freeze(lab.PostgreSQL))
	s.commitsWait()
	s.must(standby.Thaw())
	s.same("the primary", s.whole(), primary)

	// Nor does a successor commit alone.
	s.must(primary.Lose(s.ctx))
	s.becomes(standby, "SELECT pg_is_in_recovery()", "f")
	s.commitsWait()
	s.must(primary.Mend(s.ctx))
	s.end()
}
