package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

func (a *app) switchoverCommand() *cobra.Command {
	var request api.SwitchoverRequest
	command := &cobra.Command{
		Use:   "switchover [CLUSTER]",
		Short: "Hand the primary role to a standby",
		Args:  cobra.MaximumNArgs(1),
		RunE:  a.onCluster(func(ctx context.Context, s *session, _ []string) error { return s.switchover(ctx, request) }),
	}
	flags := command.Flags()
	flags.StringVar(&request.Leader, "leader", "", "the present leader; refuse if it is another")
	flags.StringVar(&request.Leader, "primary", "", "same as --leader")
	flags.StringVar(&request.Candidate, "candidate", "", "the member to promote (default: the best one)")
	flags.StringVar(&request.ScheduledAt, "scheduled", "", "when, as an ISO 8601 `time`")
	addSlotLossFlag(command, &request.AcceptSlotLoss)
	a.addForceFlag(command)
	return command
}

func (s *session) switchover(ctx context.Context, request api.SwitchoverRequest) error {
	s.say("Current cluster topology")
	s.showMembers()
	leader, err := s.leader()
	if err != nil {
		return err
	}
	if err := s.completeSwitchover(&request); err != nil {
		return err
	}
	outcome, err := s.askSwitchover(ctx, leader, request)
	if neverReached(err) {
		s.warn("%v; the request goes to etcd instead", err)
		if request.AcceptSlotLoss {
			s.warn("--accept-slot-loss does not go through etcd, so the leader drops the request if slots are not ready")
		}
		outcome, err = s.switchOverThroughEtcd(ctx, request)
	}
	if err != nil {
		return fmt.Errorf("asking %s to switch over: %w", leader.Name, err)
	}
	s.showOutcome(ctx, outcome)
	return nil
}

// completeSwitchover asks for what the flags left out, and for confirmation.
func (s *session) completeSwitchover(request *api.SwitchoverRequest) (err error) {
	if err := s.fill(&request.Leader, "Primary", s.View.Leader); err != nil {
		return err
	}
	if err := s.fillCandidate(&request.Candidate); err != nil {
		return err
	}
	if request.ScheduledAt, err = s.fillSchedule(request.ScheduledAt, "switchover"); err != nil {
		return err
	}
	if refusal, refused := errors.AsType[*api.Error](request.Check(s.View)); refused {
		return errors.New(refusal.Text)
	}
	if request.ScheduledAt != "" {
		return s.confirm("Are you sure you want to schedule switchover of cluster %s at %s, demoting current leader %s?",
			s.scope, request.ScheduledAt, request.Leader)
	}
	return s.confirm("Are you sure you want to switchover cluster %s, demoting current leader %s?", s.scope, request.Leader)
}

func (s *session) fillCandidate(name *string) error {
	candidates := membersWhere(s.View, func(m *cluster.Member) bool {
		return m.Name != s.View.Leader && cluster.ReadTags(m.Tags).FailoverPriority > 0
	})
	if len(candidates) == 0 {
		return fmt.Errorf("cluster %q has no candidate: every other member is absent or tagged nofailover", s.scope)
	}
	return s.fill(name, "Candidate ("+joinNames(candidates)+")", "")
}

func (s *session) handoverContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, api.SwitchoverPatience(s.View.Settings)+askTimeout)
}

func (s *session) askSwitchover(ctx context.Context, leader *cluster.Member, request api.SwitchoverRequest) (string, error) {
	ctx, cancel := s.handoverContext(ctx)
	defer cancel()
	return s.client(leader).Switchover(ctx, request)
}

// switchOverThroughEtcd leaves the request where a leader of either kind looks for one.
func (s *session) switchOverThroughEtcd(ctx context.Context, request api.SwitchoverRequest) (_ string, err error) {
	order := cluster.Handover{Leader: request.Leader, Candidate: request.Candidate}
	if request.ScheduledAt != "" {
		if order.At, err = time.Parse(api.ScheduleFormat, request.ScheduledAt); err != nil {
			return "", err
		}
	}
	ctx, cancel := s.handoverContext(ctx)
	defer cancel()
	if order, err = s.store.RequestHandover(ctx, order); err != nil || !order.At.IsZero() {
		return "Switchover scheduled", err
	}
	err = s.await(ctx, "the switchover", api.SwitchoverPatience(s.View.Settings), func() error {
		switch leader, live := s.View.Member(s.View.Leader); {
		case !live:
			return notYet("the cluster has no leader")
		case leader.Name != order.Leader && leader.Serves():
			return nil
		case leader.Name == order.Leader && s.View.Handover.Revision != order.Revision:
			return errors.New("it has dropped the request; its log says why")
		default:
			return busyMember(leader.Name, leader.State, leader.Agent)
		}
	})
	if err != nil {
		_ = s.store.ClearHandover(ctx, order) // so that it is not carried out later, unwatched; it may be gone already
	}
	return fmt.Sprintf("Successfully switched over to %q", s.View.Leader), err
}
