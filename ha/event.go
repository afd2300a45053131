package ha

import (
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// An Event is something that happened to a node.
type Event interface{ applyTo(n *Node) }

// Tick says only that time has passed. One starts a new node.
type Tick struct{}

// Viewed brings the state of etcd. The first is a linearizable read. Later ones
// may lag, but go back in time only if etcd itself did.
type Viewed struct{ View *cluster.View }

// Written ends a Write. With no Err, etcd compared it, and the View that
// resulted has been delivered. Otherwise it may still land, unless LeaseGone.
type Written struct {
	Err       error
	LeaseGone bool
}

// Refreshed ends a Refresh. With no Err, the View read has been delivered.
type Refreshed struct{ Err error }

// Leased says that etcd keeps the node's lease at least until Until, counted
// from when the renewal was sent. A zero ID says that the lease is gone.
type Leased struct {
	ID    cluster.LeaseID
	Until mono.Instant
}

// Heard brings another member's report. Reports may be lost, late or repeated.
type Heard struct{ Report *Report }

// Probed ends a Probe.
type Probed struct{ Observation pgstate.Observation }

// Exited says that the postmaster has exited.
type Exited struct{}

// Saved ends a Save.
type Saved struct{ Err error }

// Done ends the Run with the same ID.
type Done struct {
	ID  uint64
	Err error
	// Observation is taken after the job, whether or not it failed.
	Observation pgstate.Observation
	// Data is the result of Inspect, Drain and Promote.
	Data pgstate.Data
}

// Checkpointed ends a Checkpoint. With no Err, the control file shows the
// timeline that is being written.
type Checkpointed struct{ Err error }

// SlotsTended ends a TendSlots. Kept are the members whose slots now exist.
type SlotsTended struct {
	Kept []string
	Err  error
}

// Identified ends an Identify.
type Identified struct {
	Err      error
	SystemID string
	History  wal.History
	Flushed  wal.LSN
}

// Called ends a Call. With no Err the member answered, or for a failsafe call accepted.
type Called struct {
	Name string
	Err  error
	// Primary says that it runs as one, under Patroni.
	Primary bool
	// End is how far a standby has got; zero if it cannot tell.
	End wal.Position
}

// Reconfigured brings new options, with the same Name and Run.
type Reconfigured struct{ Options Options }

// Asked brings a request. An Answer with the same ID follows.
type Asked struct {
	ID      uint64
	Request Request
}

// A Request comes from an operator, or from a Patroni member.
type Request interface {
	// begin returns why the request is refused, if it is.
	begin(n *Node, id uint64) error
}

// Switchover asks the leader to hand over, to Candidate if one is named.
type Switchover struct {
	Candidate string
	// AnyStandby lets in a candidate that is not synchronous. It streams the rest first.
	AnyStandby bool
	// AcceptSlotLoss lets in a candidate on which logical slots are not ready.
	AcceptSlotLoss bool
	// Order, if set, is the revision of the request in /failover. Withdrawing that calls it off.
	Order int64
}

// Failover asks a member to take over from a leader that is gone. The other
// members give way to it only if /failover names it too.
type Failover struct{ AcceptLoss bool }

// Restart asks for a restart of PostgreSQL.
type Restart struct {
	// Timeout, if set, bounds the wait for it.
	Timeout time.Duration
	// OnlyStandby guards against a promotion since the caller looked.
	OnlyStandby bool
}

// Reinit asks a standby to replace its data. It is answered as soon as it is accepted.
type Reinit struct {
	// Force cancels a clone or a rewind that is under way.
	Force      bool
	FromLeader bool
}

// Failsafe asks a member to stay out of elections for ttl, for a leader that has lost etcd.
type Failsafe struct{}

// ExitAsked asks the agent to end. Unless KeepPostgres, it first hands over
// and stops PostgreSQL. An Exit follows.
type ExitAsked struct{ KeepPostgres bool }
