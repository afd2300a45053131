package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// restartRolling restarts the members one at a time, and stops at the first failure.
func (s *session) restartRolling(ctx context.Context, onlyPending bool, timeout string) error {
	if err := s.letConfigSettle(ctx); err != nil {
		return err
	}
	s.showMembers()
	steps, err := planRollingRestart(s.View, onlyPending)
	if err != nil {
		return fmt.Errorf("cannot plan a rolling restart: %w; see `pgbatonctl explain`", err)
	}
	if len(steps) == 0 {
		s.say("No member has a pending restart")
		return nil
	}
	for i, step := range steps {
		s.say("%d. %s", i+1, step)
	}
	if err := s.confirm("Are you sure you want to restart cluster %s in this order?", s.scope); err != nil {
		return err
	}
	r := rollout{session: s, leader: s.View.Leader, timeout: timeout}
	for i, step := range steps {
		s.say("Step %d of %d: %s", i+1, len(steps), step)
		if err := r.take(ctx, step); err != nil {
			return fmt.Errorf("step %d of %d (%s) failed, and no later one was begun: %w", i+1, len(steps), step, err)
		}
	}
	if err := s.awaitNothingPending(ctx); err != nil {
		return err
	}
	s.showOutcome(ctx, "Success: rolling restart of cluster "+s.scope)
	return nil
}

// noticeTime is how long members take to publish what a change of /config leaves pending.
func (s *session) noticeTime() time.Duration {
	const pgbatonTakes = 2 * time.Second
	if len(pgbatonMembers(s.View)) < len(s.View.Members) {
		return 2*s.View.Settings.LoopWait + pgbatonTakes
	}
	return pgbatonTakes
}

// letConfigSettle is for a script that has just run edit-config. No member says
// which /config it has applied, so the later steps check the plan again.
func (s *session) letConfigSettle(ctx context.Context) error {
	until := time.Now().Add(s.noticeTime())
	return s.await(ctx, "the members", longWait, func() error {
		if time.Now().Before(until) {
			return notYet("they may have yet to publish a pending restart")
		}
		return nil
	})
}

func (s *session) awaitNothingPending(ctx context.Context) error {
	return s.await(ctx, "the new settings", s.noticeTime()+askTimeout, func() error {
		if pending := membersWhere(s.View, func(m *cluster.Member) bool { return m.PendingRestart }); len(pending) > 0 {
			return notYet("a restart is still pending on %s", joinNames(pending))
		}
		return nil
	})
}

// A rollout carries out a plan that was made under one leader.
type rollout struct {
	*session
	leader, timeout string
}

func (r *rollout) take(ctx context.Context, step step) error {
	if err := r.refresh(ctx); err != nil {
		return err
	}
	if err := r.checkLeader(); err != nil {
		return err
	}
	member, err := r.member(step.member)
	if err != nil {
		return err
	}
	voters, restarted := len(r.View.Patroni.Standbys), []string{step.member}
	switch step.kind {
	case restartAfterReplay:
		err = r.awaitReplay(ctx, step.member)
	case restartLeader, switchOver:
		err, restarted = r.awaitRaisedStandbys(ctx), names(allMembers(r.View))
	}
	if err != nil {
		return err
	}
	if step.kind == switchOver {
		err = r.switchOver(ctx, member)
	} else {
		_, err = r.client(member).Restart(ctx, api.RestartRequest{Timeout: r.timeout})
	}
	if err != nil {
		return err
	}
	return r.await(ctx, step.member+" to be back", longWait, func() error { return r.checkWhole(ctx, restarted, voters) })
}

func (r *rollout) checkLeader() error {
	if r.View.Leader != r.leader {
		return fmt.Errorf("%s no longer leads; run the command again with --pending for a new plan", r.leader)
	}
	return nil
}

// awaitRaisedStandbys keeps the leader from getting a limit that would stop a standby's replay.
func (r *rollout) awaitRaisedStandbys(ctx context.Context) error {
	return r.await(ctx, "the standbys to have their higher limits", r.noticeTime()+askTimeout, func() error {
		for _, standby := range standbys(r.View) {
			if raises, _ := pendingLimits(standby); raises && len(standby.PendingChanges) > 0 {
				return notYet("%s must restart before the leader", standby.Name)
			}
		}
		return r.checkLeader()
	})
}

func (r *rollout) awaitReplay(ctx context.Context, name string) error {
	var target wal.LSN
	return r.await(ctx, name+" to replay the lower limits", longWait, func() error {
		if target == 0 {
			leader, err := r.awaitStatus(ctx, r.leader)
			if err != nil {
				return err
			}
			target = replayed(leader)
		}
		standby, err := r.awaitStatus(ctx, name)
		if err == nil && (target == 0 || replayed(standby) < target) {
			return notYet("it has not reached %s", target)
		}
		return cmp.Or(err, r.checkLeader())
	})
}

// replayed is the end of the WAL whose effects a server has; zero if it is down.
func replayed(status *api.Status) wal.LSN {
	switch {
	case status.WAL == nil:
		return 0
	case status.WAL.StandbyWAL != nil:
		return status.WAL.Replayed
	}
	return status.WAL.Location
}

// awaitSlots gives the standbys that have just restarted longer than a switchover would.
func (r *rollout) awaitSlots(ctx context.Context) error {
	return r.await(ctx, "the logical slots, which a switchover now would lose", longWait, func() error {
		if err := r.checkLeader(); err != nil {
			return err
		}
		e := api.Explain(r.View)
		atRisk := slices.DeleteFunc(e.Slots, func(slot api.Slot) bool { return !slices.Contains(e.Failover.SlotsAtRisk, slot.Name) })
		for _, successor := range e.Failover.Successors {
			// A switchover does not ask after Patroni's copies either.
			if said := slotRemarks(atRisk, successor).lines(); len(said) > 0 && !r.View.RunsPatroni(successor) {
				return notYet("%s: %s", successor, said[0])
			}
		}
		return nil
	})
}

func (r *rollout) switchOver(ctx context.Context, leader *cluster.Member) error {
	if err := r.awaitSlots(ctx); err != nil {
		return err
	}
	outcome, err := r.askSwitchover(ctx, leader, api.SwitchoverRequest{Leader: leader.Name})
	if err != nil {
		return err
	}
	r.say("%s", outcome)
	err = r.refresh(ctx)
	r.leader = r.View.Leader
	return err
}

// checkWhole passes once the members stream again, and commits have as many voters as they had.
func (r *rollout) checkWhole(ctx context.Context, members []string, voters int) error {
	if r.View.Leader == "" {
		return notYet("the cluster has no leader")
	}
	if err := r.checkLeader(); err != nil {
		return err
	}
	for _, name := range members {
		if err := r.checkInService(ctx, name); err != nil {
			return err
		}
	}
	eligible := membersWhere(r.View, func(m *cluster.Member) bool { return m.Name != r.leader && mayVote(r.View, m) })
	voting := slices.DeleteFunc(names(eligible), func(name string) bool {
		return r.View.Patroni.SyncLeader != r.leader || !slices.Contains(r.View.Patroni.Standbys, name)
	})
	if want := min(voters, len(eligible)); len(voting) < want {
		return notYet("%d of %d voters are back", len(voting), want)
	}
	return nil
}

// checkInService passes once a member runs and, unless it leads or takes WAL only from the archive, streams.
func (s *session) checkInService(ctx context.Context, name string) error {
	status, err := s.awaitStatus(ctx, name)
	if err != nil {
		return err
	}
	tags := cluster.ReadTags(status.Tags)
	switch {
	case status.State != cluster.StateRunning || status.WAL == nil:
	case name == s.View.Leader || tags.NoStream || status.ReplicationState == "streaming":
		return nil
	case status.Agent == nil && (s.feeds(ctx, s.View.Leader, name) || s.feeds(ctx, tags.ReplicateFrom, name)):
		return nil // older releases of Patroni have no replication_state
	}
	return busyMember(name, status.State, status.Agent)
}

func (s *session) feeds(ctx context.Context, source, name string) bool {
	status, err := s.status(ctx, source)
	return err == nil && slices.ContainsFunc(status.Replication, func(r api.Replication) bool { return r.Name == name && r.State == "streaming" })
}
