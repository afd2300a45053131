package ha

import (
	"fmt"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A Standing is a member's place in the cluster after one step. Work that
// runs beside the loop, and so cannot ask the Node, decides from it.
type Standing struct {
	Member *cluster.Member
	Status *Status
	View   *cluster.View
	// Published are the positions of slots in /status.
	Published map[string]wal.LSN
}

// RunsAsReplica is false of a standby leader.
func (s Standing) RunsAsReplica() bool {
	return s.Status.Role == cluster.RoleReplica && s.Status.State == cluster.StateRunning && s.Status.Postgres.State == pgstate.Standby
}

// FollowedLeader returns the leader if this node is a standby that has caught on to its timeline.
func (s Standing) FollowedLeader() *cluster.Member {
	leader, live := s.View.Member(s.View.Leader)
	if !live || !s.RunsAsReplica() || leader.Name == s.Member.Name || leader.Timeline != s.Member.Timeline ||
		leader.State != cluster.StateRunning || s.Member.ReplicationState == "" {
		return nil
	}
	return leader
}

// A Tenure is one leader's time on one timeline.
type Tenure struct {
	leader   string
	timeline wal.Timeline
}

// Tenure returns the one that the member is in.
func (s Standing) Tenure() Tenure { return Tenure{s.View.Leader, s.Member.Timeline} }

// HandoverIsDue reports whether this member should take up the request in /failover. A schedule goes by the wall clock.
func (s Standing) HandoverIsDue(now mono.Instant, wall time.Time) bool {
	if s.View == nil || s.View.Handover.Revision == 0 || now >= s.Status.LeadsUntil ||
		!s.Status.Writable && s.Status.Role != cluster.RoleStandbyLeader {
		return false
	}
	at := s.View.Handover.At
	return at.IsZero() || !s.View.Settings.Paused && wall.After(at)
}

// SwitchoverFor returns what a due request asks of the leader: nil if it is met already, or an error if it is stale.
func (s Standing) SwitchoverFor(handover cluster.Handover, wall time.Time) (Request, error) {
	switch {
	case handover.Candidate == s.Member.Name:
		return nil, nil
	case handover.Leader != "" && handover.Leader != s.Member.Name:
		return nil, fmt.Errorf("it was asked of %s", handover.Leader)
	case !handover.At.IsZero() && wall.Sub(handover.At) > s.View.Settings.LoopWait*3/2:
		return nil, fmt.Errorf("it was due at %s", handover.At.Format(time.RFC3339))
	}
	return Switchover{Candidate: handover.Candidate, AnyStandby: handover.Leader == "", Order: handover.Revision}, nil
}
