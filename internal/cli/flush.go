package cli

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

var flushTargets = []string{"restart", "switchover"}

func (a *app) flushCommand() *cobra.Command {
	var r role
	command := &cobra.Command{
		Use:   "flush CLUSTER [MEMBER...] restart|switchover",
		Short: "Cancel scheduled restarts, or a scheduled switchover",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 || !slices.Contains(flushTargets, args[len(args)-1]) {
				return errors.New("name the cluster, and end with restart or switchover")
			}
			return nil
		},
		RunE: a.onCluster(func(ctx context.Context, s *session, args []string) error {
			if last := len(args) - 1; args[last] == "restart" {
				return s.flushRestarts(ctx, r, args[:last])
			}
			return s.flushSwitchover(ctx)
		}),
	}
	addRoleFlag(command, &r)
	a.addForceFlag(command)
	return command
}

func (s *session) flushRestarts(ctx context.Context, r role, named []string) error {
	members, err := s.choose(r, named)
	if err != nil {
		return err
	}
	s.showMembers()
	if err := s.confirm("Are you sure you want to flush members %s?", joinNames(members)); err != nil {
		return err
	}
	// Each is asked, since its key may not show the schedule yet.
	return s.forEach(members, "flush scheduled restart", func(member *cluster.Member) error {
		switch err := s.call(ctx, member, cancelRestart); {
		case refusedWith(err, http.StatusNotFound, ""):
			s.say("No scheduled restart for member %s", member.Name)
		case err != nil:
			return err
		default:
			s.say("Success: flush scheduled restart for member %s", member.Name)
		}
		return nil
	})
}

func (s *session) flushSwitchover(ctx context.Context) error {
	if s.View.Handover.At.IsZero() {
		s.say("No pending scheduled switchover")
		return nil
	}
	err := s.callAny(ctx, allMembers(s.View), func(ctx context.Context, client api.Client) error {
		_, err := client.CancelSwitchover(ctx)
		return err
	})
	if errors.Is(err, errNobodyAnswers) {
		s.warn("%v, so the schedule is deleted from etcd directly", err)
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		err = s.store.ClearHandover(ctx, s.View.Handover)
	}
	if err == nil {
		s.say("Success: scheduled switchover deleted")
	}
	return err
}
