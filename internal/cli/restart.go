package cli

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

type restartOptions struct {
	role                        role
	anyOne, pending, rolling    bool
	scheduled, version, timeout string
}

func (a *app) restartCommand() *cobra.Command {
	var o restartOptions
	command := &cobra.Command{
		Use:   "restart CLUSTER [MEMBER...]",
		Short: "Restart PostgreSQL on members; by default on all",
		Args: cobra.MatchAll(cobra.MinimumNArgs(1), func(_ *cobra.Command, args []string) error {
			if o.rolling && len(args) > 1 {
				return errors.New("--rolling orders the whole cluster; name no member")
			}
			return nil
		}),
		RunE: a.onCluster(func(ctx context.Context, s *session, named []string) error {
			if o.rolling {
				return s.restartRolling(ctx, o.pending, o.timeout)
			}
			return s.restart(ctx, named, o)
		}),
	}
	flags := command.Flags()
	addRoleFlag(command, &o.role)
	flags.BoolVar(&o.anyOne, "any", false, "restart only one of the members, chosen at random")
	flags.StringVar(&o.scheduled, "scheduled", "", "when, as an ISO 8601 `time`")
	flags.StringVar(&o.version, "pg-version", "", "restart only a PostgreSQL older than this `version`")
	flags.BoolVar(&o.pending, "pending", false, "restart only where a restart is pending")
	flags.StringVar(&o.timeout, "timeout", "", "how long each restart may take, such as 30s")
	flags.BoolVar(&o.rolling, "rolling", false, "restart one member at a time, in the order that the pending parameters need")
	a.addForceFlag(command)
	for _, flag := range []string{"role", "any", "scheduled", "pg-version"} {
		command.MarkFlagsMutuallyExclusive("rolling", flag)
	}
	return command
}

func (s *session) restart(ctx context.Context, named []string, o restartOptions) error {
	members, err := s.choose(o.role, named)
	if err != nil {
		return err
	}
	if o.anyOne {
		members = []*cluster.Member{members[rand.IntN(len(members))]}
	}
	s.showMembers()
	schedule, err := s.fillSchedule(o.scheduled, "restart")
	if err != nil {
		return err
	}
	if schedule == "" {
		err = s.confirm("Are you sure you want to restart members %s?", joinNames(members))
	} else {
		err = s.confirm("Are you sure you want to schedule restart of members %s at %s?", joinNames(members), schedule)
	}
	if err != nil {
		return err
	}
	if err := s.fill(&o.version, "Restart if the PostgreSQL version is less than provided (e.g. 17.2) ", ""); err != nil {
		return err
	}
	request := api.RestartRequest{Schedule: schedule, Version: o.version, OnlyPending: o.pending, Timeout: o.timeout}
	return s.forEach(members, "restart", func(member *cluster.Member) error { return s.restartMember(ctx, member, request) })
}

func (s *session) restartMember(ctx context.Context, member *cluster.Member, request api.RestartRequest) error {
	if request.Schedule != "" && s.force {
		if err := s.call(ctx, member, cancelRestart); err != nil && !refusedWith(err, http.StatusNotFound, "") {
			return err
		}
	}
	// A restart takes as long as PostgreSQL does, so only the member limits it.
	_, err := s.client(member).Restart(ctx, request)
	switch {
	case refusedWith(err, http.StatusServiceUnavailable, "conditions are not satisfied"):
		s.say("Skipped: member %s does not meet the conditions for a restart", member.Name)
	case err != nil:
		return err
	case request.Schedule != "":
		s.say("Success: restart scheduled on member %s", member.Name)
	default:
		s.say("Success: restart on member %s", member.Name)
	}
	return nil
}

func cancelRestart(ctx context.Context, client api.Client) error {
	_, err := client.CancelRestart(ctx)
	return err
}
