package ha

import (
	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// Status is what a node tells load balancers and operators about itself.
type Status struct {
	Role  cluster.Role
	State cluster.State
	// LeadsUntil is when its authority as leader ends; zero if it has none.
	LeadsUntil mono.Instant
	// Writable says that, until LeadsUntil, clients should write here.
	Writable bool
	// Readable says that it is a standby which is fit to serve reads.
	Readable bool
	// Checkpointed is false on a primary until the checkpoint after promotion.
	Checkpointed bool
	// Lag is valid if LagKnown.
	Lag      cluster.Lag
	LagKnown bool
	SystemID string
	History  wal.History
	// Postgres is the latest look at the server.
	Postgres pgstate.Observation
}

// Status returns the node's status as of its last step.
func (n *Node) Status() Status {
	s, f := &n.server, &n.follower
	status := Status{Role: n.role(), State: n.state(), Checkpointed: true,
		SystemID: s.data.SystemID, History: s.data.History, Postgres: s.seen}
	if l := n.lead; l != nil {
		if l.settled {
			status.LeadsUntil = n.leadsUntil()
		}
		status.Writable, status.Checkpointed = n.writable(), l.checkpointed
		return status
	}
	answers := s.seen.State == pgstate.Standby ||
		s.seen.State == pgstate.Refusing && f.lag.known || s.seen.State == pgstate.Silent && n.now.Sub(s.answeredAt) < n.timeout()
	status.Readable = answers && s.running && !s.mayBePrimary() && f.following != 0 && !f.stuck && !s.setup.Closed &&
		!n.opts.Tags.NoLoadBalance && (n.exit == nil || n.keepsPostgres()) && status.State == cluster.StateRunning
	status.Lag, status.LagKnown = f.lag.bytes, f.lag.known
	if f.lag.known {
		status.Postgres.Received = max(f.lag.received, s.seen.Received)
	}
	return status
}

func (n *Node) role() cluster.Role {
	s := &n.server
	switch {
	case n.lead != nil && n.lead.servingTurn == 0:
		return cluster.RolePromoted
	case n.lead != nil || s.seen.State == pgstate.Primary:
		return cluster.RolePrimary
	case s.data.Condition == pgstate.Empty || n.memory.Unborn:
		return cluster.RoleUninitialized
	case !s.data.Standby:
		return cluster.RoleDemoted
	}
	return cluster.RoleReplica
}

func (n *Node) state() cluster.State {
	s := &n.server
	switch s.job.(type) {
	case Bootstrap:
		return cluster.StateInitializing
	case Clone:
		return cluster.StateCreatingReplica
	case Stop:
		return cluster.StateStopping
	}
	switch {
	case !s.running && s.exits.failures > 1:
		return cluster.StateStartFailed
	case !s.running:
		return cluster.StateStopped
	case s.seen.State == pgstate.Starting:
		return cluster.StateStarting
	}
	return cluster.StateRunning
}
