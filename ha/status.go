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
	// Opening says that it is about to be Writable, and takes logins already.
	Opening bool
	// Hushed says that this is no time to publish.
	Hushed bool
	// Readable says that it is a standby which is fit to serve reads.
	Readable bool
	// FromArchive says that it is a standby which is set to do without streaming.
	FromArchive bool
	// Checkpointed is false on a primary until the checkpoint after promotion.
	Checkpointed bool
	// Lag is valid if LagKnown.
	Lag      cluster.Lag
	LagKnown bool
	SystemID string
	History  wal.History
	// Postgres is the latest look at the server.
	Postgres pgstate.Observation
	DataID   string
	// Leaving says that it is a standby about to stop, which no commit should wait for.
	Leaving bool
	// CannotLead says that it would decline to, whatever its tags say.
	CannotLead bool
	// Failsafe says that it leads, or stays out of elections, by failsafe_mode alone.
	Failsafe bool
	// Takeover is set on a leader that took over in this run, once it takes writes.
	Takeover *cluster.Takeover
	// Slots is what it has of the cluster's logical slots.
	Slots *cluster.SlotReport
}

// Leads reports whether PostgreSQL serves as the head of its cluster: as a writable primary, or as a standby leader.
func (s *Status) Leads() bool {
	return s.Writable && s.Postgres.State == pgstate.Primary ||
		s.Role == cluster.RoleStandbyLeader && s.Postgres.State == pgstate.Standby
}

// MayWrite reports whether the node has authority as a primary, or as one about to be promoted.
func (s *Status) MayWrite(now mono.Instant) bool {
	return (s.Role == cluster.RolePrimary || s.Role == cluster.RolePromoted) && now < s.LeadsUntil
}

// CannotWrite reports whether PostgreSQL is known to be no primary. A silent standby may have been promoted after all.
func (s *Status) CannotWrite() bool {
	follows := s.Role == cluster.RoleReplica || s.Role == cluster.RoleStandbyLeader
	return s.Postgres.State == pgstate.Stopped || follows && s.Postgres.State != pgstate.Silent
}

// Status returns the node's status as of its last step.
func (n *Node) Status() Status {
	s, f := &n.server, &n.follower
	status := Status{Role: n.role(), State: n.state(), Checkpointed: true, Slots: n.logical.Report,
		SystemID: s.data.SystemID, History: s.data.History, Postgres: s.seen, DataID: s.data.ID, CannotLead: n.cannotLead()}
	status.Hushed = n.now < n.hush.until
	if l := n.lead; l != nil {
		if l.settled {
			status.LeadsUntil = n.leadsUntil()
		}
		status.Writable, status.Opening, status.Checkpointed = n.writable(), n.opening(), l.checkpointed
		status.Failsafe, status.Takeover = len(l.record.Failsafe) > 0 && n.leaseIsOverdue(), l.takeover.done
		return status
	}
	status.FromArchive = s.setupTurn != 0 && s.setup.Upstream.Name != "" && s.setup.Upstream.ConnURL == ""
	status.Leaving, status.Failsafe = n.leaving() || f.reinit != nil, n.now < f.failsafeUntil
	answers := s.seen.State == pgstate.Standby ||
		s.seen.State == pgstate.Refusing && f.lag.known || s.seen.State == pgstate.Silent && n.now.Sub(s.answeredAt) < n.timeout()
	status.Readable = answers && s.running && !s.mayBePrimary() && f.following != 0 && !f.stuck && !s.setup.Closed &&
		!n.opts.Tags.NoLoadBalance && (n.exit == nil || n.keepsPostgres()) && status.State == cluster.StateRunning
	if n.leadsStandbyCluster() {
		status.Readable, status.LeadsUntil, status.History = false, n.leaseEnd(), f.history
	}
	status.Lag, status.LagKnown = f.lag.bytes, f.lag.known
	if f.lag.known {
		status.Postgres.Received = max(f.lag.received, s.seen.Received)
	}
	return status
}

func (n *Node) role() cluster.Role {
	s := &n.server
	switch {
	case n.lead != nil && n.lead.servingTurn == 0 && !n.lead.founding && !n.lead.unchecked:
		return cluster.RolePromoted
	case n.lead != nil || s.seen.State == pgstate.Primary:
		return cluster.RolePrimary
	case s.data.Condition == pgstate.Empty || n.memory.Unborn:
		return cluster.RoleUninitialized
	case !s.data.Standby:
		return cluster.RoleDemoted
	}
	return n.standbyRole()
}

func (n *Node) state() cluster.State {
	s := &n.server
	if n.restart != nil && n.restart.begunAt != 0 {
		return cluster.StateRestarting
	}
	switch s.job.(type) {
	case Bootstrap:
		if n.opts.CustomBootstrap {
			return cluster.StateCustomBootstrap
		}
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
