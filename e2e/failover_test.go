package e2e

import (
	"context"
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// failsOver lets a fault last until another node takes the writes, and mends it.
func (s *story) failsOver(primary *lab.Host, fault func() error) {
	s.t.Helper()
	s.must(fault())
	successor := s.successorOf(primary)
	time.Sleep(500 * time.Millisecond) // for a second writer to show itself
	s.must(require(primary.Check(s.ctx, "/primary") != nil, "%s still answers 200 on /primary", primary))
	s.must(primary.Mend(s.ctx))
	s.same("the primary", s.whole(), successor)
}

func TestPostgreSQLKilled(t *testing.T) {
	s, primary := begin(t, lab.Options{})
	s.failsOver(primary, func() error { return primary.Kill(lab.PostgreSQL) })
	s.end()
}

func TestPostgreSQLFrozen(t *testing.T) {
	s, primary := begin(t, lab.Options{Dynamic: lab.Settings{"primary_hang_timeout": 4}})
	s.failsOver(primary, func() error { return primary.Freeze(lab.PostgreSQL) })
	s.end()
}

func TestThePrimarysHostFails(t *testing.T) {
	for name, fault := range map[string]func(*lab.Host, context.Context) error{
		"lost":    (*lab.Host).Lose,
		"frozen":  (*lab.Host).Suspend,
		"cut off": (*lab.Host).Isolate,
	} {
		t.Run(name, func(t *testing.T) {
			s, primary := begin(t, lab.Options{})
			// A waking host runs for a moment before its guard does.
			s.mayTakeStaleLocalCommits = name == "frozen"

			s.must(primary.AvoidEtcdLead(s.ctx))
			s.failsOver(primary, func() error { return fault(primary, s.ctx) })

			primary = s.whole()
			s.must(primary.TakeEtcdLead(s.ctx))
			s.failsOver(primary, func() error { return fault(primary, s.ctx) })
			s.end()
		})
	}
}

func TestTheShortestFailoverTimeoutIsStillSafe(t *testing.T) {
	s, primary := begin(t, lab.Options{Dynamic: lab.Settings{"failover_timeout": 0.5}})

	s.must(primary.Isolate(s.ctx))
	s.successorOf(primary)
	s.must(primary.Mend(s.ctx))
	s.end()
}

func TestAnOrphanedBackendIsGoneBeforeTheKeyIsReleased(t *testing.T) {
	s, primary := begin(t, lab.Options{})
	s.sql(primary, "CREATE TABLE beats (at timestamptz)")
	// It spins between commits: a sleeping backend would notice the postmaster's death.
	const procedure = `DO $$ DECLARE due timestamptz; BEGIN LOOP
		INSERT INTO beats VALUES (clock_timestamp()); COMMIT;
		due := clock_timestamp() + '20 ms'; WHILE clock_timestamp() < due LOOP END LOOP;
	END LOOP; END $$`
	go func() { _, _ = primary.SQL(s.ctx, "SET synchronous_commit = local", procedure) }()
	s.becomes(primary, "SELECT count(*) > 1 FROM beats", "t")
	orphan := lab.Backend(") DO")
	s.same("the number of looping backends", s.count(primary, orphan), 1)

	s.must(primary.Kill(lab.Postmaster))
	s.eventually(func() error {
		keys, err := s.Keys(s.ctx)
		if err != nil {
			return err
		}
		return require(keys["leader"].Value != primary.Name, "%s still holds the leader key", primary)
	})
	s.same("the number of looping backends", s.count(primary, orphan), 0)
	s.successorOf(primary)
	s.end()
}

func TestAStaleStandbyThatReturnsFirstWaitsAndSaysForWhom(t *testing.T) {
	s, primary := begin(t, lab.Options{SeparateEtcd: true})
	fresh, stale := s.Others(primary)[0], s.Others(primary)[1]

	s.must(stale.Lose(s.ctx))
	s.acknowledged()
	s.must(primary.Lose(s.ctx))
	s.must(fresh.Lose(s.ctx))

	booted := time.Now()
	s.must(stale.Mend(s.ctx))
	waiting := regexp.MustCompile(fmt.Sprintf("waiting for (%s|%s)", fresh, primary))
	s.eventually(func() error {
		status, err := stale.Status(s.ctx)
		if err != nil {
			return err
		}
		return require(waiting.MatchString(status.Doing), "%s does not say whom it needs: %s", stale, status.Doing)
	})
	s.logs(stale, booted, "waiting for ")
	s.commitsWait()
	s.must(stale.Expect(s.ctx, "SELECT pg_is_in_recovery()", "t"))

	s.must(fresh.Mend(s.ctx))
	s.successorOf(primary)
	s.must(primary.Mend(s.ctx))
	s.end()
}
