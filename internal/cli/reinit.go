package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

func (a *app) reinitCommand() *cobra.Command {
	var wait, fromLeader bool
	command := &cobra.Command{
		Use:   "reinit CLUSTER [MEMBER...]",
		Short: "Replace standbys' data with a new copy",
		Args:  cobra.MinimumNArgs(1),
		RunE: a.onCluster(func(ctx context.Context, s *session, named []string) error {
			return s.reinit(ctx, named, fromLeader, wait)
		}),
	}
	command.Flags().BoolVar(&wait, "wait", false, "show the progress, and return once the members stream")
	command.Flags().BoolVar(&fromLeader, "from-leader", false, "copy the leader, even if a member is tagged clonefrom")
	a.addForceFlag(command)
	return command
}

func (s *session) reinit(ctx context.Context, named []string, fromLeader, wait bool) error {
	s.showMembers()
	if len(named) == 0 {
		named = []string{""}
		if err := s.fill(&named[0], "Which member do you want to reinitialize ("+joinNames(standbys(s.View))+")?", ""); err != nil {
			return err
		}
	}
	switch {
	case slices.Contains(named, ""):
		return errors.New("no member is named; name the standby whose data is to be replaced")
	case slices.Contains(named, s.View.Leader):
		return fmt.Errorf("%s is the leader, and cannot be reinitialized; run `pgbatonctl switchover` first", s.View.Leader)
	}
	members, err := s.choose("replica", named)
	if err != nil {
		return err
	}
	if err := s.confirm("Are you sure you want to reinitialize members %s?", joinNames(members)); err != nil {
		return err
	}
	before := map[string]*api.Status{}
	failure := s.forEach(members, "reinitialize", func(member *cluster.Member) error {
		status, err := s.status(ctx, member.Name)
		if err == nil {
			err = s.orderReinit(ctx, member, api.ReinitializeRequest{Force: s.force, FromLeader: fromLeader})
		}
		if err == nil {
			before[member.Name] = status
			s.say("Success: reinitialize for member %s", member.Name)
		}
		return err
	})
	for _, member := range members {
		if wait && before[member.Name] != nil {
			failure = errors.Join(failure, s.awaitReinit(ctx, member.Name, before[member.Name]))
		}
	}
	return failure
}

func (s *session) orderReinit(ctx context.Context, member *cluster.Member, request api.ReinitializeRequest) error {
	err := s.call(ctx, member, func(ctx context.Context, client api.Client) error {
		_, err := client.Reinitialize(ctx, request)
		return err
	})
	if request.Force || !refusedWith(err, http.StatusServiceUnavailable, " already in progress") ||
		s.confirm("%s: %v. Do you want to cancel it and reinitialize anyway?", member.Name, err) != nil {
		return err
	}
	request.Force = true
	return s.orderReinit(ctx, member, request)
}

// awaitReinit has no limit, since a copy takes as long as it takes.
func (s *session) awaitReinit(ctx context.Context, name string, before *api.Status) error {
	activeAt := time.Now()
	err := s.await(ctx, "the reinit", 0, func() error {
		status, err := s.awaitStatus(ctx, name)
		idle := err != nil || !hasNewData(before, status) && status.Agent != nil && status.Agent.Settled
		if !idle {
			activeAt = time.Now()
		}
		switch {
		case time.Since(activeAt) > 2*s.View.Settings.TTL:
			return fmt.Errorf("%s does not answer, or has dropped the request; see `pgbatonctl explain` and its log", name)
		case err != nil:
			return err
		case !hasNewData(before, status):
			return busyMember(name, status.State, status.Agent)
		}
		return s.checkInService(ctx, name)
	})
	if err == nil {
		s.say("Reinitialize is completed on: %s", name)
	}
	return err
}

// hasNewData goes by the server's start for a Patroni member, whose data has no identity.
func hasNewData(before, now *api.Status) bool {
	if before.Agent != nil && now.Agent != nil {
		return now.Agent.DataID != "" && now.Agent.DataID != before.Agent.DataID
	}
	return now.StartedAt != nil && (before.StartedAt == nil || *now.StartedAt != *before.StartedAt)
}
