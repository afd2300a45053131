package cli

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/internal/clock"
)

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

func addWatchFlags(command *cobra.Command) *interval {
	var period interval
	command.Flags().VarP(&period, "watch", "w", "repeat at this interval")
	command.Flags().BoolFuncP("watch-default", "W", "repeat every 2 seconds", func(string) error { return period.Set("2") })
	return &period
}

// repeat shows something once or, given a period, until ctx ends. It then
// outlasts errors, since an outage is when people watch.
func (a *app) repeat(ctx context.Context, period interval, show func() error) error {
	if period == 0 {
		return show()
	}
	for {
		if _, isTerminal := terminalOf(a.Out); isTerminal {
			a.print("\x1b[H\x1b[2J")
		}
		if err := show(); err != nil && ctx.Err() == nil {
			a.complain(err)
		}
		if !clock.Sleep(ctx, time.Duration(period)) {
			return nil
		}
	}
}

// reportCommand makes a command that shows one cluster, once or again and again.
func (a *app) reportCommand(name, short string, report func(*session, format) error) *cobra.Command {
	command := &cobra.Command{Use: name + " [CLUSTER]", Short: short, Args: cobra.MaximumNArgs(1)}
	f, period := addFormatFlag(command, "f", "pretty"), addWatchFlags(command)
	command.RunE = a.onCluster(func(ctx context.Context, s *session, _ []string) error {
		stale := false // a session begins with a reading
		return s.repeat(ctx, *period, func() error {
			if stale {
				if err := s.refresh(ctx); err != nil {
					return err
				}
			}
			stale = true
			return report(s, *f)
		})
	})
	return command
}
