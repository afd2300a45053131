package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

func TestADeadAgentLeavesNoSecondWriter(t *testing.T) {
	for name, fault := range map[string]func(*lab.Host) error{
		"killed":                func(h *lab.Host) error { return h.Kill(lab.Agent) },
		"frozen":                func(h *lab.Host) error { return h.Freeze(lab.Agent) },
		"killed with its guard": func(h *lab.Host) error { return h.Kill(lab.Agent, lab.Guard) },
	} {
		t.Run(name, func(t *testing.T) {
			s, primary := begin(t, lab.Options{})
			s.failsOver(primary, func() error { return fault(primary) })
			s.end()
		})
	}
}

func TestADeadGuardLeavesNoSecondWriter(t *testing.T) {
	s, primary := begin(t, lab.Options{})

	s.must(primary.Kill(lab.Guard))
	s.eventually(func() error {
		return require(s.writes.Dropped(primary.Name) > 0, "PostgreSQL runs on without its guard")
	})
	primary = s.whole()

	s.must(primary.Freeze(lab.Guard))
	time.Sleep(pastFailover)
	s.must(primary.Thaw())
	s.end()
}

func TestACrashedAgentRestartedAtOnceKeepsThePrimaryAndItsSessions(t *testing.T) {
	// The default would make this a test of how fast a busy machine starts a program.
	const failoverSeconds = 5
	s, primary := begin(t, lab.Options{Dynamic: lab.Settings{"failover_timeout": failoverSeconds}})

	s.must(primary.Kill(lab.Agent))
	s.must(primary.StartAgent())
	s.whole()
	s.keepsWriting(primary, (failoverSeconds+1)*time.Second)
	s.end()
}

func TestAPlannedAgentRestartMayTakeLongerThanAFailover(t *testing.T) {
	s, primary := begin(t, lab.Options{})

	s.stop(primary, syscall.SIGUSR2)
	time.Sleep(pastFailover)
	s.same("the writer while its agent is away", s.acknowledged(), primary)
	s.must(primary.StartAgent())
	s.whole()
	s.undisturbed(primary)
	s.end()
}

func TestATerminatedAgentHandsOverAndStopsPostgreSQL(t *testing.T) {
	s, primary := begin(t, lab.Options{})

	s.stop(primary, syscall.SIGTERM)
	s.same("the number of PostgreSQL's processes", s.count(primary, lab.PostgreSQL), 0)
	s.successorOf(primary)
	s.eventually(func() error { return require(s.count(primary, lab.Guard) == 0, "the guard is still there") })

	// A clean handover leaves nothing to undo.
	returned := time.Now()
	s.must(primary.StartAgent())
	s.end()
	s.none("rewind", s.decisions(primary, returned).With("rewinding"))
	s.noCloneSince(returned)
}
