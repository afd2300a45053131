package ha

import (
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
	"github.com/pgbaton/pgbaton/rewind"
)

// An Action is something for the agent to do. Actions begin in order and none
// may block the loop. At most one Write, Refresh, Probe, Save, Checkpoint,
// Identify and TendSlots each is under way, and each ends with its event.
type Action interface{ isAction() }

// SetDeadline tells the guard until when PostgreSQL may run; mono.Forever for
// no limit. It takes effect before any later action begins. Once the deadline
// passes the guard suspends PostgreSQL, and GuardGrace later kills it, unless
// a new deadline comes first. The deadline outlives the agent, and applies to
// whichever server runs, then or later.
type SetDeadline struct{ Until mono.Instant }

// GuardGrace is how long PostgreSQL stays suspended before it is killed.
const GuardGrace = 5 * time.Second

// Send gives a report to a member, at best effort.
type Send struct {
	To     cluster.Address
	Report *Report
}

// Write tries a compare-and-swap in etcd. Written follows.
type Write struct{ cluster.Write }

// Refresh reads etcd linearizably. Refreshed follows.
type Refresh struct{}

// Probe looks at PostgreSQL. Probed follows, within a second or so.
type Probe struct{}

// Save puts Memory on disk, durably. Saved follows.
type Save struct{ Memory Memory }

// Checkpoint forces a checkpoint on the primary. Checkpointed follows.
type Checkpoint struct {
	// NewSegment begins one first. After a promotion, standbys stream the last segment again from its start.
	NewSegment bool
}

// TendSlots makes the members' slots on this node match Keep, and drops those
// of the members in Drop. SlotsTended follows.
type TendSlots struct {
	Keep []pgstate.Slot
	Drop []string
}

// Identify asks a server that sends no heartbeats where it stands. Identified follows.
type Identify struct{ Server pgstate.Upstream }

// Call asks a Patroni member for its status, or with Failsafe to stay out of
// elections. Called follows. Each member has at most one under way.
type Call struct {
	To       cluster.Address
	Failsafe bool
}

// Run starts a job, after cancelling any that is running and waiting for that
// to end. Done follows, for a cancelled job too.
type Run struct {
	ID  uint64
	Job Job
}

// Answer ends a request. Refused says that it never began.
type Answer struct {
	ID uint64
	// Leader is who leads after a switchover or a failover.
	Leader  string
	Err     error
	Refused bool
}

// Exit ends the agent, leaving PostgreSQL and the guard as they are.
type Exit struct{ Err error }

func (SetDeadline) isAction() {}
func (Send) isAction()        {}
func (Write) isAction()       {}
func (Refresh) isAction()     {}
func (Probe) isAction()       {}
func (Save) isAction()        {}
func (Checkpoint) isAction()  {}
func (TendSlots) isAction()   {}
func (Identify) isAction()    {}
func (Call) isAction()        {}
func (Run) isAction()         {}
func (Answer) isAction()      {}
func (Exit) isAction()        {}

// A Job changes PostgreSQL or its data directory. Jobs run one at a time.
type Job interface{ isJob() }

// Inspect reads the data directory, whether or not PostgreSQL runs.
type Inspect struct{}

// Bootstrap creates a new cluster in an empty directory and leaves it stopped.
type Bootstrap struct{}

// Start launches PostgreSQL and ends once the postmaster exists.
type Start struct {
	Setup     pgstate.Setup
	AsPrimary bool
}

// Stop ends once no process of PostgreSQL can run. It tries a clean shutdown
// for up to Grace, then kills.
type Stop struct{ Grace time.Duration }

// Configure applies a Setup to the running server. On a primary it ends once
// every WAL sender obeys the new standby list, though the checkpointer may not.
type Configure struct{ Setup pgstate.Setup }

// Drain applies a Setup with no upstream to a standby, and ends once it
// receives nothing and has replayed all that it holds.
type Drain struct{ Setup pgstate.Setup }

// Promote applies a Setup to a drained standby, promotes it, and ends once it
// is a primary. A promotion that failed or was cancelled may still happen.
type Promote struct {
	Setup pgstate.Setup
	// Gap is how much WAL to waste first, so that a logical consumer which resumes
	// from a position past the fork skips no commit of the new timeline.
	Gap uint64
}

// Trim removes a stopped server's WAL past a position, and the timelines that
// are not in History.
type Trim struct {
	After   wal.Position
	History wal.History
}

// Rewind runs pg_rewind on a stopped server.
type Rewind struct {
	From   pgstate.Upstream
	Source rewind.Source
	Fork   wal.Position
}

// Clone replaces a stopped server's data with a copy of From, and keeps the
// old data. If it fails, the directory is as it was. With no ConnURL in From,
// only the methods that need no server are tried.
type Clone struct {
	From pgstate.Upstream
	// Ordered says that an operator asked, so the old data may go to make room.
	Ordered bool
	// AfterFailedRewind tells which remove_data_directory setting applies.
	AfterFailedRewind bool
}

// DiscardOld deletes the data that a Clone replaced.
type DiscardOld struct{}

// ArmWatchdog ends once the device runs, or the node has been told that it CannotLead.
type ArmWatchdog struct{}

// A Hook runs one of the user's commands, for a bounded time.
type Hook string

// The hooks that the rules wait for.
const (
	PrePromote Hook = "pre_promote"
	BeforeStop Hook = "before_stop"
)

func (Hook) isJob()        {}
func (ArmWatchdog) isJob() {}
func (Inspect) isJob()     {}
func (Bootstrap) isJob()   {}
func (Start) isJob()       {}
func (Stop) isJob()        {}
func (Configure) isJob()   {}
func (Drain) isJob()       {}
func (Promote) isJob()     {}
func (Trim) isJob()        {}
func (Rewind) isJob()      {}
func (Clone) isJob()       {}
func (DiscardOld) isJob()  {}
