package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"
)

type listOptions struct {
	listingStyle
	format    *format
	watch     *interval
	timestamp bool
}

func (a *app) listCommand() *cobra.Command {
	var options listOptions
	command := &cobra.Command{
		Use:   "list [CLUSTER...]",
		Short: "List a cluster's members",
		RunE:  func(command *cobra.Command, args []string) error { return a.list(command.Context(), args, options) },
	}
	options.format, options.watch = addFormatFlag(command, "f", "pretty"), addWatchFlags(command)
	command.Flags().BoolVarP(&options.extended, "extended", "e", false, "show every column")
	command.Flags().BoolVarP(&options.timestamp, "timestamp", "t", false, "print the time first")
	return command
}

func (a *app) topologyCommand() *cobra.Command {
	options := listOptions{listingStyle: listingStyle{tree: true}, format: new(format("pretty"))}
	command := &cobra.Command{
		Use:   "topology [CLUSTER...]",
		Short: "Show which member replicates from which",
		RunE:  func(command *cobra.Command, args []string) error { return a.list(command.Context(), args, options) },
	}
	options.watch = addWatchFlags(command)
	return command
}

func (a *app) list(ctx context.Context, named []string, options listOptions) error {
	scopes, err := a.scopes(named)
	if err != nil {
		return err
	}
	show := func(s *session) error {
		return a.show(newListing(s.scope, s.View, options.listingStyle), *options.format)
	}
	return a.repeat(ctx, *options.watch, func() error {
		if options.timestamp {
			a.say("%s", time.Now().Format(time.DateTime))
		}
		for _, scope := range scopes {
			if err := a.visit(ctx, scope, show); err != nil {
				return err
			}
		}
		return nil
	})
}
