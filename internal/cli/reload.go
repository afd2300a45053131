package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

func (a *app) reloadCommand() *cobra.Command {
	var r role
	command := &cobra.Command{
		Use:   "reload CLUSTER [MEMBER...]",
		Short: "Have members read their configuration again; by default all",
		Args:  cobra.MinimumNArgs(1),
		RunE:  a.onCluster(func(ctx context.Context, s *session, named []string) error { return s.reload(ctx, r, named) }),
	}
	addRoleFlag(command, &r)
	a.addForceFlag(command)
	return command
}

func (s *session) reload(ctx context.Context, r role, named []string) error {
	members, err := s.choose(r, named)
	if err != nil {
		return err
	}
	s.showMembers()
	if err := s.confirm("Are you sure you want to reload members %s?", joinNames(members)); err != nil {
		return err
	}
	return s.forEach(members, "reload", func(member *cluster.Member) error {
		err := s.call(ctx, member, func(ctx context.Context, client api.Client) error {
			_, err := client.Reload(ctx)
			return err
		})
		if err == nil {
			s.say("Reload request received for member %s and will be processed within %g seconds", member.Name, s.View.Settings.LoopWait.Seconds())
		}
		return err
	})
}
