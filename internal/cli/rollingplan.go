package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// matchedLimits must be at least as high on a standby as on its primary.
var matchedLimits = []string{
	"max_connections", "max_worker_processes", "max_wal_senders", "max_prepared_transactions", "max_locks_per_transaction",
}

// A step restarts one member's PostgreSQL.
type step struct {
	kind   stepKind
	member string
}

type stepKind uint8

const (
	restartStandby stepKind = iota + 1
	// restartAfterReplay first has the standby replay the leader's lower
	// limits. Before that, it would have to start with the old ones.
	restartAfterReplay
	restartLeader
	// switchOver restarts the leader as a standby.
	switchOver
)

func (s step) String() string {
	return fmt.Sprintf(map[stepKind]string{
		restartStandby:     "restart standby %s",
		restartAfterReplay: "restart standby %s, once it has replayed the lower limits",
		restartLeader:      "restart leader %s in place",
		switchOver:         "switch over from %s, which restarts it",
	}[s.kind], s.member)
}

// pendingLimits reports which ways a restart would move a member's matched limits.
func pendingLimits(member *cluster.Member) (raises, lowers bool) {
	for _, name := range matchedLimits {
		change := member.PendingChanges[name]
		before, beforeErr := strconv.Atoi(change.Old)
		after, afterErr := strconv.Atoi(change.New)
		if beforeErr == nil && afterErr == nil {
			raises, lowers = raises || after > before, lowers || after < before
		}
	}
	// Older releases of Patroni do not say what is pending, so it may be both.
	unknown := member.PendingRestart && len(member.PendingChanges) == 0
	return raises || unknown, lowers || unknown
}

// planRollingRestart orders the restarts of all members, or of those that have
// one pending, so that no standby ever has a lower limit than its primary.
func planRollingRestart(view *cluster.View, onlyPending bool) ([]step, error) {
	leader, live := view.Member(view.Leader)
	if !live {
		return nil, errors.New("the cluster has no leader")
	}
	if down := membersWhere(view, func(m *cluster.Member) bool { return m.State != cluster.StateRunning }); len(down) > 0 {
		return nil, fmt.Errorf("PostgreSQL is not running on %s", joinNames(down))
	}
	_, leaderLowers := pendingLimits(leader)
	var before, after []step
	for _, standby := range standbys(view) {
		switch raises, lowers := pendingLimits(standby); {
		case leaderLowers:
			if raises {
				before = append(before, step{restartStandby, standby.Name})
			}
			if standby.PendingRestart || !onlyPending {
				after = append(after, step{restartAfterReplay, standby.Name})
			}
		case lowers && !raises:
			before = append(before, step{restartAfterReplay, standby.Name})
		case lowers:
			// Its replay may have stopped at the leader's higher limit.
			before = append(before, step{restartStandby, standby.Name}, step{restartAfterReplay, standby.Name})
		case standby.PendingRestart || !onlyPending:
			before = append(before, step{restartStandby, standby.Name})
		}
	}
	switch {
	case onlyPending && !leader.PendingRestart:
		return before, nil
	case leaderLowers || !canSwitchOver(view):
		// A promoted standby would keep the old limit.
		return slices.Concat(before, []step{{restartLeader, leader.Name}}, after), nil
	}
	return append(before, step{switchOver, leader.Name}), nil
}

// canSwitchOver is false in a pause, when roles stay put, and of a standby cluster, which has no writes to spare.
func canSwitchOver(view *cluster.View) bool {
	return !view.Settings.Paused && !view.Settings.Remote.On && slices.ContainsFunc(standbys(view), func(m *cluster.Member) bool {
		tags := cluster.ReadTags(m.Tags)
		return tags.FailoverPriority > 0 && !tags.NoStream && (view.Settings.Mode == cluster.SyncOff || mayVote(view, m))
	})
}

func mayVote(view *cluster.View, standby *cluster.Member) bool {
	tags := cluster.ReadTags(standby.Tags)
	_, cascades := view.Member(tags.ReplicateFrom)
	return tags.SyncPriority > 0 && (!cascades || tags.ReplicateFrom == view.Leader)
}
