package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// remoteSection is standby_cluster in /config.
type remoteSection struct {
	Host           string `json:"host,omitempty"`
	Port           uint16 `json:"port,omitempty"`
	RestoreCommand string `json:"restore_command,omitempty"`
	Slot           string `json:"primary_slot_name,omitempty"`
}

func (a *app) demoteClusterCommand() *cobra.Command {
	var remote remoteSection
	command := &cobra.Command{
		Use:   "demote-cluster [CLUSTER]",
		Short: "Make the cluster a standby of a server elsewhere",
		Args:  cobra.MaximumNArgs(1),
		RunE: a.onCluster(func(ctx context.Context, s *session, _ []string) error {
			switch {
			case remote == remoteSection{Slot: remote.Slot}:
				return errors.New("nothing to follow is named; give --host, --port or --restore-command")
			case s.View.Settings.Remote.On:
				return fmt.Errorf("%q is a standby cluster already; use `pgbatonctl edit-config` to follow another server", s.scope)
			}
			return s.changeClusterRole(ctx, "demote", &remote)
		}),
	}
	flags := command.Flags()
	flags.StringVar(&remote.Host, "host", "", "the server to follow")
	flags.Uint16Var(&remote.Port, "port", 0, "its port")
	flags.StringVar(&remote.RestoreCommand, "restore-command", "", "the command that fetches its archived WAL")
	flags.StringVar(&remote.Slot, "primary-slot-name", "", "the replication slot to use on it")
	a.addForceFlag(command)
	return command
}

func (a *app) promoteClusterCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "promote-cluster [CLUSTER]",
		Short: "Make a standby cluster take writes",
		Args:  cobra.MaximumNArgs(1),
		RunE: a.onCluster(func(ctx context.Context, s *session, _ []string) error {
			if !s.View.Settings.Remote.On {
				return fmt.Errorf("%q is not a standby cluster", s.scope)
			}
			s.warn("nothing stops the remote primary, and what it has not sent is lost here; stop or demote it first")
			return s.changeClusterRole(ctx, "promote", nil)
		}),
	}
	a.addForceFlag(command)
	return command
}

// changeClusterRole has the cluster follow a remote, or nothing, and waits for its leader to do so.
func (s *session) changeClusterRole(ctx context.Context, action string, remote *remoteSection) error {
	if _, err := s.leader(); err != nil {
		return err
	}
	if s.View.Settings.Paused {
		return fmt.Errorf("cannot %s a paused cluster; run `pgbatonctl resume` first", action)
	}
	s.showMembers()
	if err := s.confirm("Are you sure you want to %s %s cluster?", action, s.scope); err != nil {
		return err
	}
	if err := s.patchConfig(ctx, "standby_cluster", remote); err != nil {
		return err
	}
	err := s.await(ctx, "the leader's new role", longWait, func() error {
		leader, live := s.View.Member(s.View.Leader)
		switch {
		case !live:
			return notYet("the cluster has no leader")
		case leader.State == cluster.StateRunning && (remote == nil && isPrimary(leader.Role) || remote != nil && leader.Role == cluster.RoleStandbyLeader):
			return nil
		}
		return busyMember(leader.Name, leader.State, leader.Agent)
	})
	if err == nil {
		s.showOutcome(ctx, "Success: cluster is "+action+"d")
	}
	return err
}
