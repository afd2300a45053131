package scripts

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

func TestCallbacksOfEachStory(t *testing.T) {
	sight := func(role cluster.Role, state cluster.State, postgres pgstate.State, leads bool) Sight {
		return Sight{Role: role, State: state, Postgres: postgres, Leads: leads}
	}
	sights := map[string]Sight{
		"unseen":          sight(cluster.RoleUninitialized, cluster.StateStopped, pgstate.Silent, false),
		"bootstrapping":   sight(cluster.RoleUninitialized, cluster.StateInitializing, pgstate.Primary, false),
		"founding":        sight(cluster.RolePrimary, cluster.StateStarting, pgstate.Starting, true),
		"primary":         sight(cluster.RolePrimary, cluster.StateRunning, pgstate.Primary, true),
		"slow":            sight(cluster.RolePrimary, cluster.StateRunning, pgstate.Silent, true),
		"unauthorised":    sight(cluster.RolePrimary, cluster.StateRunning, pgstate.Primary, false),
		"stopping":        sight(cluster.RolePrimary, cluster.StateStopping, pgstate.Refusing, true),
		"restarting":      sight(cluster.RolePrimary, cluster.StateRestarting, pgstate.Stopped, true),
		"restarted":       sight(cluster.RolePrimary, cluster.StateRestarting, pgstate.Primary, true),
		"restart-deposed": sight(cluster.RoleDemoted, cluster.StateRestarting, pgstate.Stopped, false),
		"crashed":         sight(cluster.RolePrimary, cluster.StateStopped, pgstate.Stopped, true),
		"down":            sight(cluster.RoleDemoted, cluster.StateStopped, pgstate.Stopped, false),
		"starting":        sight(cluster.RoleReplica, cluster.StateStarting, pgstate.Starting, false),
		"replica":         sight(cluster.RoleReplica, cluster.StateRunning, pgstate.Standby, false),
		"elected":         sight(cluster.RolePromoted, cluster.StateRunning, pgstate.Standby, true),
		"relaying":        sight(cluster.RoleStandbyLeader, cluster.StateRunning, pgstate.Standby, true),
		"leaseless":       sight(cluster.RoleStandbyLeader, cluster.StateRunning, pgstate.Standby, false),
		"unsure":          {Role: cluster.RoleReplica, Postgres: pgstate.Standby, Unsure: true},
		"paused":          {Role: cluster.RolePrimary, Postgres: pgstate.Primary, Paused: true},
		"reloaded":        {Role: cluster.RoleReplica, Postgres: pgstate.Standby, Config: [2]int64{0, 1}},
	}
	for _, story := range []struct{ name, sights, want string }{
		{"bootstrap", "unseen down bootstrapping down founding primary slow primary", "start primary"},
		{"switchover", "primary stopping down starting replica", "start primary, stop primary, role_change replica"},
		{"promotion", "replica elected primary", "start replica, role_change primary"},
		{"veto", "replica elected down starting replica", "start replica, stop replica, start replica"},
		{"crash", "primary crashed", "start primary, stop primary"},
		{"crash unseen", "replica starting replica", "start replica, stop replica, start replica"},
		{"cut off", "primary unauthorised down", "start primary, stop primary"},
		{"cut off briefly", "primary unauthorised primary", "start primary, stop primary, start primary"},
		{"no key in a pause", "primary paused", "start primary"},
		{"adoption", "unseen unauthorised primary", "start primary"},
		{"stray primary", "unseen unauthorised paused down replica", "stop primary, role_change replica"},
		{"restart", "primary restarting restarted primary", "start primary, restart primary"},
		{"failed restart", "primary restarting restart-deposed replica", "start primary, stop primary, role_change replica"},
		{"reload", "replica reloaded reloaded", "start replica, reload replica"},
		{"reload while down", "replica down reloaded", "start replica, stop replica, start replica"},
		{"standby leader", "unsure leaseless relaying leaseless relaying", "start standby_leader, role_change replica, role_change standby_leader"},
		{"standby cluster promoted", "relaying unsure elected primary", "start standby_leader, role_change primary"},
	} {
		var told Told
		var calls []string
		for name := range strings.FieldsSeq(story.sights) {
			// The loop shows the same sight many times.
			for range 2 {
				var call Call
				if told, call = told.Next(sights[name]); call.Action != "" {
					calls = append(calls, strings.TrimPrefix(fmt.Sprint(call.Action, " ", call.Role), "on_"))
				}
			}
		}
		if got := strings.Join(calls, ", "); got != story.want {
			t.Errorf("%s: got %q, want %q", story.name, got, story.want)
		}
	}
}
