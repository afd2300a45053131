package cli

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
)

// A format is the value of --format.
type format string

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(name string) error {
	if !slices.Contains([]string{"pretty", "tsv", "json", "yaml", "yml"}, name) {
		return errors.New("choose pretty, tsv, json or yaml")
	}
	*f = format(name)
	return nil
}

// An interval is the value of --watch, given in seconds.
type interval time.Duration

func (i *interval) String() string {
	return strconv.FormatFloat(time.Duration(*i).Seconds(), 'g', -1, 64)
}
func (i *interval) Type() string { return "seconds" }

func (i *interval) Set(text string) error {
	period, err := time.ParseDuration(text + "s")
	if err != nil || period <= 0 {
		return errors.New("give a positive number of seconds")
	}
	*i = interval(period)
	return nil
}

type listOptions struct {
	format              format
	extended, timestamp bool
	watch               interval
}

func (a *app) listCommand() *cobra.Command {
	options := listOptions{format: "pretty"}
	var watch bool
	command := &cobra.Command{
		Use:   "list [CLUSTER...]",
		Short: "List a cluster's members",
		RunE: func(command *cobra.Command, args []string) error {
			if watch && options.watch == 0 {
				options.watch = interval(2 * time.Second)
			}
			return a.list(command.Context(), args, options)
		},
	}
	flags := command.Flags()
	flags.VarP(&options.format, "format", "f", "pretty, tsv, json or yaml")
	flags.BoolVarP(&options.extended, "extended", "e", false, "show every column")
	flags.BoolVarP(&options.timestamp, "timestamp", "t", false, "print the time first")
	flags.VarP(&options.watch, "watch", "w", "repeat at this interval")
	flags.BoolVarP(&watch, "watch-default", "W", false, "repeat every 2 seconds")
	return command
}

func (a *app) list(ctx context.Context, named []string, options listOptions) error {
	scopes, err := a.scopes(named)
	if err != nil {
		return err
	}
	for {
		if options.timestamp {
			a.printf("%s\n", time.Now().Format(time.DateTime))
		}
		for _, scope := range scopes {
			snapshot, err := a.read(ctx, scope)
			if err != nil {
				return err
			}
			text, err := newListing(scope, snapshot.View, options.extended).render(options.format)
			if err != nil {
				return err
			}
			a.printf("%s", text)
		}
		if options.watch == 0 {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Duration(options.watch)):
		}
	}
}
