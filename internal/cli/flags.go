package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// A choice is the value of a flag that takes one of a few words.
type choice[T ~string] struct {
	value *T
	words []string
}

func (c choice[T]) String() string { return string(*c.value) }
func (c choice[T]) Type() string   { return "name" }

func (c choice[T]) Set(word string) error {
	if !slices.Contains(c.words, word) {
		return errors.New("choose " + strings.Join(c.words, ", "))
	}
	*c.value = T(word)
	return nil
}

func addChoiceFlag[T ~string](command *cobra.Command, value *T, name, short string, words ...string) {
	command.Flags().VarP(choice[T]{value, words}, name, short, strings.Join(words, ", "))
	_ = command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

func addFormatFlag(command *cobra.Command, short string, preset format) *format {
	addChoiceFlag(command, &preset, "format", short, "pretty", "tsv", "json", "yaml", "yml")
	return &preset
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
		if sleep(ctx, time.Duration(period)) != nil {
			return nil
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

const isoTime = "2006-01-02T15:04:05.999999-07:00"

// parseSchedule reads an ISO 8601 time, in zone unless it names one. "now" is the zero time.
func parseSchedule(text string, zone *time.Location) (time.Time, error) {
	if text == "now" {
		return time.Time{}, nil
	}
	for _, clock := range []string{"T15:04:05", "T15:04", " 15:04:05", " 15:04", ""} {
		for _, offset := range []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " Z07"} {
			if at, err := time.ParseInLocation(time.DateOnly+clock+offset, text, zone); err == nil {
				return at, nil
			}
		}
	}
	return time.Time{}, fmt.Errorf("cannot read %q as a time; write it like 2030-01-31T02:00+01:00, or write now", text)
}

// fillSchedule asks when, unless text says. It returns the time as members take it, or nothing for now.
func (s *session) fillSchedule(text, action string) (string, error) {
	example := time.Now().Add(time.Hour).Format("2006-01-02T15:04")
	if err := s.fill(&text, fmt.Sprintf("When should the %s take place (e.g. %s) ", action, example), "now"); err != nil {
		return "", err
	}
	switch at, err := parseSchedule(text, time.Local); {
	case err != nil || text == "now":
		return "", err
	case at.Before(time.Now()):
		return "", fmt.Errorf("cannot schedule a %s in the past: %s", action, at.Format(isoTime))
	case s.View.Settings.Paused:
		return "", fmt.Errorf("cannot schedule a %s in a paused cluster; run `pgbatonctl resume` first", action)
	default:
		return at.Format(isoTime), nil
	}
}
