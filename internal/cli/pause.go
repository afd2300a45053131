package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

func (a *app) pauseCommand() *cobra.Command {
	return a.togglePauseCommand("pause", "Stop automatic failover and repair", true)
}

func (a *app) resumeCommand() *cobra.Command {
	return a.togglePauseCommand("resume", "End a pause", false)
}

func (a *app) togglePauseCommand(name, short string, paused bool) *cobra.Command {
	var wait bool
	command := &cobra.Command{
		Use:   name + " [CLUSTER]",
		Short: short,
		Args:  cobra.MaximumNArgs(1),
		RunE:  a.onCluster(func(ctx context.Context, s *session, _ []string) error { return s.setPause(ctx, paused, wait) }),
	}
	command.Flags().BoolVar(&wait, "wait", false, "return once every member has noticed")
	return command
}

func (s *session) setPause(ctx context.Context, paused, wait bool) error {
	value, outcome, already := any(true), "paused", "already paused"
	if !paused {
		value, outcome, already = nil, "resumed", "not paused"
	}
	if s.View.Settings.Paused == paused {
		return errors.New("Cluster is " + already) //nolint:staticcheck // scripts match patronictl's text
	}
	if err := s.patchConfig(ctx, "pause", value); err != nil {
		return err
	}
	if wait {
		err := s.await(ctx, "the members", 2*s.View.Settings.TTL, func() error {
			if behind := membersWhere(s.View, func(m *cluster.Member) bool { return m.Paused != paused }); len(behind) > 0 {
				return notYet("not yet %s: %s", outcome, joinNames(behind))
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	s.say("Success: cluster management is %s", outcome)
	return nil
}

// patchConfig merges one key into /config, through any member. A nil value deletes it.
func (s *session) patchConfig(ctx context.Context, key string, value any) error {
	patch, err := json.Marshal(map[string]any{key: value})
	if err != nil {
		return err
	}
	err = s.callAny(ctx, allMembers(s.View), func(ctx context.Context, client api.Client) error {
		_, err := client.PatchConfig(ctx, patch)
		return err
	})
	if errors.Is(err, errNobodyAnswers) {
		return fmt.Errorf("cluster %q: %w; start one, or set %s with `pgbatonctl edit-config`", s.scope, err, key)
	}
	return err
}
