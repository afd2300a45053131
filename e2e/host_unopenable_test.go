package e2e

import (
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

func TestHostWinnerWhoseWatchdogWillNotOpenLetsAnotherLead(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 2, SmallSegments: true,
		Local: lab.Settings{"watchdog.mode": "required"}, Dynamic: lab.Settings{"failover_timeout": 4}})
	first, second := s.Nodes[0], s.Nodes[1]
	s.watchdogOf(first)
	s.must(second.MakeWatchdog())
	s.launchLedBy(first)

	_ = first.Switchover(s.ctx, second) // its outcome is checked below
	s.logs(second, time.Time{}, "this node cannot lead")
	s.same("the primary", s.end(), first)
	s.none("promotion", s.Log.Lines().Of(second).With("promote request"))
}
