package e2e

import (
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// keepsWriting checks that a primary stays in service for a while.
func (s *story) keepsWriting(primary *lab.Host, d time.Duration) {
	s.t.Helper()
	s.throughout(d, func() error {
		s.same("the writer", s.acknowledged(), primary)
		return primary.Check(s.ctx, "/primary")
	})
	s.undisturbed(primary)
}

func TestThePrimaryOutlastsEtcdBeingDownForLongerThanTheLease(t *testing.T) {
	s, primary := begin(t, lab.Options{Dynamic: lab.Settings{"ttl": 20, "loop_wait": 2, "retry_timeout": 3}})

	s.StopEtcd()
	s.keepsWriting(primary, 22*time.Second)
	s.must(s.StartEtcd())
	s.whole()
	s.keepsWriting(primary, pastFailover)
	s.end()
}

func TestThePrimaryOutlastsALostStandby(t *testing.T) {
	s, primary := begin(t, lab.Options{})
	standby := s.Others(primary)[0]

	s.must(standby.TakeEtcdLead(s.ctx))
	s.must(standby.Lose(s.ctx))
	s.keepsWriting(primary, pastFailover)
	s.must(standby.Mend(s.ctx))
	s.whole()
	s.undisturbed(primary)
	s.end()
}
