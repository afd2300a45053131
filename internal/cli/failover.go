package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

const lossConsent = "accept data loss"

func (a *app) failoverCommand() *cobra.Command {
	var request api.FailoverRequest
	command := &cobra.Command{
		Use:   "failover [CLUSTER]",
		Short: "Make a standby the leader, even if there is none to hand over",
		Args:  cobra.MaximumNArgs(1),
		RunE:  a.onCluster(func(ctx context.Context, s *session, _ []string) error { return s.failover(ctx, request) }),
	}
	command.Flags().StringVar(&request.Candidate, "candidate", "", "the member to promote")
	command.Flags().BoolVar(&request.AcceptDataLoss, "accept-data-loss", false, "go on even if acknowledged commits could be lost")
	addSlotLossFlag(command, &request.AcceptSlotLoss)
	a.addForceFlag(command)
	return command
}

func (s *session) failover(ctx context.Context, request api.FailoverRequest) error {
	s.say("Current cluster topology")
	s.showMembers()
	if err := s.confirmFailover(&request.Candidate); err != nil {
		return err
	}
	outcome, err := s.askFailover(ctx, request)
	if err != nil && !request.AcceptDataLoss && strings.Contains(err.Error(), ha.ErrMayLoseCommits.Error()) {
		if s.force {
			return fmt.Errorf("%w\nNothing was changed. --force is not consent to that; --accept-data-loss is", err)
		}
		s.warn("%v", err)
		if err := s.demand(fmt.Sprintf("To promote %s and lose whatever it lacks, type %q", request.Candidate, lossConsent), lossConsent); err != nil {
			return err
		}
		request.AcceptDataLoss = true
		outcome, err = s.askFailover(ctx, request)
	}
	if err != nil {
		return fmt.Errorf("failing over to %s: %w", request.Candidate, err)
	}
	s.showOutcome(ctx, outcome)
	return nil
}

func (s *session) confirmFailover(candidate *string) error {
	if err := s.fillCandidate(candidate); err != nil {
		return err
	}
	switch _, err := s.member(*candidate); {
	case *candidate == "":
		return errors.New("a failover needs a candidate; name one with --candidate")
	case err != nil:
		return err
	case *candidate == s.View.Leader:
		return fmt.Errorf("%s is the leader already", *candidate)
	}
	if keys := s.View.Patroni; s.View.Settings.Mode != cluster.SyncOff && keys.SyncLeader != "" &&
		keys.SyncLeader != *candidate && !slices.Contains(keys.Standbys, *candidate) {
		if err := s.confirm("Are you sure you want to failover to the asynchronous node %s?", *candidate); err != nil {
			return err
		}
	}
	if s.View.Leader == "" {
		return s.confirm("Are you sure you want to failover cluster %s?", s.scope)
	}
	return s.confirm("Are you sure you want to failover cluster %s, demoting current leader %s?", s.scope, s.View.Leader)
}

// askFailover prefers a pgbaton member, which finds out whether commits are at
// risk and passes the request on. Patroni would lose them without a word.
func (s *session) askFailover(ctx context.Context, request api.FailoverRequest) (string, error) {
	if err := s.refresh(ctx); err != nil {
		return "", err
	}
	candidate, err := s.member(request.Candidate)
	if err != nil {
		return "", err
	}
	ctx, cancel := s.handoverContext(ctx)
	defer cancel()
	if candidate.Agent != nil {
		return s.client(candidate).Failover(ctx, request)
	}
	for _, member := range leaderFirst(s.View, pgbatonMembers(s.View)) {
		if outcome, err := s.client(member).Failover(ctx, request); !neverReached(err) {
			return outcome, err
		}
	}
	if leader, err := s.leader(); err == nil {
		if status, err := s.status(ctx, leader.Name); err == nil && status.State == cluster.StateRunning {
			return s.client(leader).Failover(ctx, request)
		}
	}
	if risk := request.Risk(s.View); risk != "" && !request.AcceptDataLoss {
		return "", fmt.Errorf("%w: %s", ha.ErrMayLoseCommits, risk)
	}
	return s.client(candidate).Failover(ctx, request)
}
