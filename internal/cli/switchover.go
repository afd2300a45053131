package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

func (a *app) switchoverCommand() *cobra.Command {
	var request api.SwitchoverRequest
	var force bool
	command := &cobra.Command{
		Use:   "switchover [CLUSTER]",
		Short: "Hand the primary role to a standby",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			scopes, err := a.scopes(args)
			if err != nil {
				return err
			}
			return a.switchover(command.Context(), scopes[0], request, force)
		},
	}
	flags := command.Flags()
	flags.StringVar(&request.Leader, "leader", "", "the present leader; refuse if it is another")
	flags.StringVar(&request.Leader, "primary", "", "same as --leader")
	flags.StringVar(&request.Candidate, "candidate", "", "the member to promote (default: the best one)")
	flags.StringVar(&request.ScheduledAt, "scheduled", "", `when; only "now" is supported`)
	flags.BoolVar(&force, "force", false, "ask no questions")
	return command
}

func (a *app) switchover(ctx context.Context, scope string, request api.SwitchoverRequest, force bool) error {
	snapshot, err := a.read(ctx, scope)
	if err != nil {
		return err
	}
	view := snapshot.View
	a.printf("Current cluster topology\n%s", newListing(scope, view, false).pretty())
	leader, found := view.Member(view.Leader)
	if !found {
		return fmt.Errorf("cluster %q has no leader to switch over from", scope)
	}
	if !force {
		if err := a.askSwitchover(&request, view); err != nil {
			return err
		}
	}
	request.Leader = cmp.Or(request.Leader, view.Leader)
	if request.ScheduledAt == "now" {
		request.ScheduledAt = ""
	}
	if refusal, refused := errors.AsType[*api.Error](request.Check(view)); refused {
		return errors.New(refusal.Text)
	}
	if !force {
		answer, err := a.ask(fmt.Sprintf("Are you sure you want to switchover cluster %s, demoting current leader %s? [y/N]",
			scope, request.Leader), "n")
		if err != nil {
			return err
		}
		if !strings.EqualFold(answer, "y") && !strings.EqualFold(answer, "yes") {
			return errors.New("switchover declined; nothing was changed")
		}
	}

	callCtx, cancel := context.WithTimeout(ctx, api.SwitchoverPatience(view.Settings)+readTimeout)
	defer cancel()
	outcome, err := a.client(leader.APIURL, snapshot.Secret).Switchover(callCtx, request)
	if err != nil {
		return fmt.Errorf("asking %s to switch over: %w", leader.Name, err)
	}
	a.printf("%s %s\n", time.Now().Format("2006-01-02 15:04:05.00000"), printable(outcome))
	// The switchover is done, so failing to show it must not fail the command.
	if snapshot, err = a.read(ctx, scope); err != nil {
		a.printf("%v\n", err)
	} else {
		a.printf("%s", newListing(scope, snapshot.View, false).pretty())
	}
	return nil
}

// askSwitchover asks for what the flags left out, in patronictl's order, so
// that scripts which pipe answers in keep working.
func (a *app) askSwitchover(request *api.SwitchoverRequest, view *cluster.View) error {
	var candidates []string
	for _, member := range view.Members {
		if member.Name != view.Leader {
			candidates = append(candidates, member.Name)
		}
	}
	for _, q := range []struct {
		answer           *string
		question, preset string
	}{
		{&request.Leader, "Primary", view.Leader},
		{&request.Candidate, "Candidate (" + strings.Join(candidates, ", ") + ")", ""},
		{&request.ScheduledAt, "When should the switchover take place", "now"},
	} {
		if *q.answer != "" {
			continue
		}
		var err error
		if *q.answer, err = a.ask(printable(q.question+" ["+q.preset+"]"), q.preset); err != nil {
			return err
		}
	}
	return nil
}
