package ha

import (
	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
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

// SwitchoverAsked asks the leader to hand over, to Candidate if one is named.
// An Answer with the same ID follows.
type SwitchoverAsked struct {
	ID        uint64
	Candidate string
}

// ExitAsked asks the agent to end. Unless KeepPostgres, it first hands over
// and stops PostgreSQL. An Exit follows.
type ExitAsked struct{ KeepPostgres bool }
