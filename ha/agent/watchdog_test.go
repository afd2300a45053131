package agent

import (
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/watchdog"
)

func TestTheWatchdogStarvesOnlyWhileAPrimaryMayRunWithoutAuthority(t *testing.T) {
	const past, now, future = 1, 2, 3
	for _, c := range []struct {
		role       cluster.Role
		state      pgstate.State
		leadsUntil mono.Instant
		paused     bool
		want       watchdog.Need
	}{
		{cluster.RolePromoted, pgstate.Standby, future, false, watchdog.Feed},
		{cluster.RolePrimary, pgstate.Stopped, future, false, watchdog.Feed},
		{cluster.RolePromoted, pgstate.Standby, past, false, watchdog.Starve},
		{cluster.RolePrimary, pgstate.Primary, past, false, watchdog.Starve},
		{cluster.RoleDemoted, pgstate.Silent, 0, false, watchdog.Starve},
		{cluster.RoleReplica, pgstate.Silent, 0, false, watchdog.Starve},
		{cluster.RolePrimary, pgstate.Stopped, past, false, watchdog.Rest},
		{cluster.RoleReplica, pgstate.Starting, 0, false, watchdog.Rest},
		{cluster.RoleStandbyLeader, pgstate.Standby, future, false, watchdog.Rest},
		{cluster.RolePrimary, pgstate.Primary, future, true, watchdog.Rest},
	} {
		got := watchdogNeed(&api.Snapshot{At: now, Member: cluster.Member{Paused: c.paused},
			Status: ha.Status{Role: c.role, LeadsUntil: c.leadsUntil, Postgres: pgstate.Observation{State: c.state}}})
		if got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestAJobWaitsForARequiredWatchdogUntilTheRulesKnowThatItHangs(t *testing.T) {
	a := &agent{ctx: t.Context(), inbox: make(chan message, inboxSize)}
	a.barLeadership("")
	a.holdJobsForWatchdog(config.Watchdog{Required: true})
	for {
		select {
		case m := <-a.inbox:
			m()
		case <-a.jobs.done:
			if *a.cannotLead.Load() == "" {
				t.Fatal("the job went ahead with no watchdog, and the node may lead")
			}
			return
		case <-time.After(time.Minute):
			t.Fatal("jobs are held for ever")
		}
	}
}

func TestTheWatchdogHearsOfEveryChangeAtOnce(t *testing.T) {
	last := watchdogTurn{Turn: watchdog.Turn{At: 1, Need: watchdog.Feed}}
	for next, skipped := range map[watchdog.Turn]bool{
		{At: 2, Need: watchdog.Feed}:                                          true,
		{At: 2, Need: watchdog.Rest}:                                          false,
		{At: 2, Need: watchdog.Feed, TTL: time.Minute}:                        false,
		{At: 2, Need: watchdog.Feed, Config: config.Watchdog{Required: true}}: false,
		{At: last.At.Add(watchdogInterval), Need: watchdog.Feed}:              false,
	} {
		if last.standsFor(next) != skipped {
			t.Errorf("%+v: skipped is not %t", next, skipped)
		}
	}
}
