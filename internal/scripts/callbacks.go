package scripts

import (
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// An Action names a callback.
type Action string

// The callbacks.
const (
	OnStart      Action = "on_start"
	OnStop       Action = "on_stop"
	OnRestart    Action = "on_restart"
	OnReload     Action = "on_reload"
	OnRoleChange Action = "on_role_change"
)

// A Call is a callback that is due. The zero Call is none.
type Call struct {
	Action Action
	Role   cluster.Role
}

// A Sight is what callbacks depend on, at one moment.
type Sight struct {
	Role     cluster.Role
	State    cluster.State
	Postgres pgstate.State
	// Leads says that the node has a leader's authority right now.
	Leads, Paused bool
	// Unsure says that a standby's role is about to turn out otherwise.
	Unsure bool
	// Config changes with the local and with the dynamic configuration.
	Config [2]int64
}

// Told is what the callbacks have been told so far. It starts as zero.
type Told struct {
	// role is the last one announced, and up says that no on_stop has followed.
	role cluster.Role
	up   bool
	// found is the role of a server that was running before anything was announced.
	found      cluster.Role
	restarting bool
	config     [2]int64
}

// Next returns the callback that a new sight calls for.
//
// Scripts move addresses by these, so a node is called primary only while it
// has the authority, and gets on_stop as soon as that ends: by then another
// may be promoted, though this server is suspended or stuck rather than gone.
func (t Told) Next(s Sight) (Told, Call) {
	down := s.Postgres == pgstate.Stopped || s.Postgres == pgstate.Starting
	deposed := t.role == cluster.RolePrimary && !s.Leads && !s.Paused
	restarting := s.State == cluster.StateRestarting
	switch {
	case s.State == cluster.StateInitializing || s.State == cluster.StateCreatingReplica:
		return t, Call{}
	case t.up && (deposed || down && !restarting):
		return Told{role: t.role}, Call{OnStop, t.role}
	case t.found != "" && s.Postgres == pgstate.Stopped:
		// The agent's last run may have announced it.
		return Told{role: t.found}, Call{OnStop, t.found}
	case t.up && restarting:
		t.restarting = true
		return t, Call{}
	}
	role := s.servingAs(t.role)
	if role == "" {
		if t.role == "" && s.Postgres == pgstate.Primary {
			t.found = cluster.RolePrimary
		}
		return t, Call{}
	}
	now := Told{role: role, up: true, config: s.Config}
	switch {
	case t.role != "" && t.role != role:
		return now, Call{OnRoleChange, role}
	case !t.up:
		return now, Call{OnStart, role}
	case t.restarting:
		return now, Call{OnRestart, role}
	case t.config != s.Config:
		return now, Call{OnReload, role}
	}
	return now, Call{}
}

// servingAs returns the role in which the server is at work, or "" if that is not settled.
func (s Sight) servingAs(last cluster.Role) cluster.Role {
	keeps := s.Leads || s.Paused && s.Role == last
	switch {
	case s.State == cluster.StateStopping:
		return ""
	case s.Postgres == pgstate.Primary && s.Role == cluster.RolePrimary && keeps:
		return s.Role
	case s.Postgres != pgstate.Standby || s.Unsure:
		return ""
	case s.Role == cluster.RoleReplica, s.Role == cluster.RoleStandbyLeader && keeps:
		return s.Role
	case s.Role == cluster.RoleStandbyLeader && last != "":
		return cluster.RoleReplica // its lease has run out
	}
	return ""
}
