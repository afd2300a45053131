package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jedib0t/go-pretty/v6/progress"
	"golang.org/x/term"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

const (
	pollPause = 200 * time.Millisecond
	// longWait bounds a wait that has no data to copy.
	longWait = 10 * time.Minute
)

// An obstacle is an error that more waiting may end.
type obstacle struct {
	reason string
	copied *cluster.Progress
}

func (o *obstacle) Error() string { return o.reason }

func notYet(format string, args ...any) error { return &obstacle{reason: fmt.Sprintf(format, args...)} }

// busyMember is the obstacle of a member that is not where it should be, in its own words.
func busyMember(name string, state cluster.State, agent *cluster.AgentStatus) error {
	if agent == nil {
		return notYet("%s: %s", name, state)
	}
	return &obstacle{reason: name + ": " + agent.Doing, copied: agent.Progress}
}

// awaitStatus is status for a check, to which a silent member is only an obstacle.
func (s *session) awaitStatus(ctx context.Context, name string) (*api.Status, error) {
	status, err := s.status(ctx, name)
	if err != nil {
		return nil, notYet("%s: %v", name, err)
	}
	return status, nil
}

// await repeats a check on fresh snapshots while it returns an *obstacle, and
// shows each. A limit of zero is none.
func (s *session) await(ctx context.Context, goal string, limit time.Duration, check func() error) (err error) {
	display := s.newDisplay()
	defer func() { display.end(goal, err) }()
	for began := time.Now(); ; {
		if err = s.refresh(ctx); err != nil {
			err = notYet("%v", err)
		} else {
			err = check()
		}
		o, waiting := errors.AsType[*obstacle](err)
		switch {
		case !waiting:
			return err
		case limit != 0 && time.Since(began) > limit:
			return fmt.Errorf("gave up after %v of waiting for %s: %s; see `pgbatonctl explain`", limit, goal, o.reason)
		}
		display.show(goal, o)
		if err := sleep(ctx, pollPause); err != nil {
			return err
		}
	}
}

// A display shows one wait.
type display interface {
	show(goal string, o *obstacle)
	end(goal string, err error)
}

func (a *app) newDisplay() display {
	fd, isTerminal := terminalOf(a.Out)
	if !isTerminal {
		return &lineDisplay{app: a}
	}
	width, _, _ := term.GetSize(fd) // zero if unknown
	return newBarDisplay(a.Out, width)
}

func newBarDisplay(out io.Writer, width int) *barDisplay {
	writer := progress.NewWriter()
	writer.SetOutputWriter(out)
	writer.SetAutoStop(true)
	writer.SetTrackerPosition(progress.PositionRight)
	writer.SetMessageLength(max(width-barWidth, 30))
	writer.SetUpdateFrequency(pollPause / 2)
	writer.Style().Options.TimeInProgressPrecision = time.Second
	writer.Style().Options.TimeDonePrecision = pollPause / 2
	writer.Style().Visibility.Value = false
	return &barDisplay{writer: writer, tracker: &progress.Tracker{AutoStopDisabled: true}}
}

// A lineDisplay prints a line for each new obstacle, and for each tenth of a copy.
type lineDisplay struct {
	*app
	reason string
	tenths int
}

func (d *lineDisplay) show(goal string, o *obstacle) {
	if tenths := percent(o.copied) / 10; o.reason != d.reason || tenths != d.tenths {
		d.say("Waiting for %s: %s%s", goal, o.reason, describeProgress(o.copied))
		d.reason, d.tenths = o.reason, tenths
	}
}

func (d *lineDisplay) end(string, error) {}

// barWidth is the room that a bar and its figures take.
const barWidth = 48

// A barDisplay redraws one line of a terminal.
type barDisplay struct {
	writer  progress.Writer
	tracker *progress.Tracker
	// drawn is nil until there is something to show, and closed after the last drawing.
	drawn chan struct{}
}

func (d *barDisplay) show(_ string, o *obstacle) {
	var copied cluster.Progress
	if o.copied != nil {
		copied = *o.copied
	}
	d.tracker.UpdateMessage(printable(o.reason))
	d.tracker.UpdateTotal(int64(copied.Total))
	d.tracker.SetValue(int64(min(copied.Done, copied.Total)))
	if d.drawn == nil {
		d.drawn = make(chan struct{})
		d.writer.AppendTracker(d.tracker)
		go func() {
			defer close(d.drawn)
			d.writer.Render()
		}()
	}
}

func (d *barDisplay) end(goal string, err error) {
	if d.drawn == nil {
		return
	}
	d.tracker.UpdateMessage(printable("Waiting for " + goal))
	if err != nil {
		d.tracker.MarkAsErrored()
	} else {
		d.tracker.MarkAsDone()
	}
	<-d.drawn
}

func percent(p *cluster.Progress) int {
	if p == nil || p.Total == 0 {
		return 0
	}
	return int(min(100*float64(p.Done)/float64(p.Total), 100))
}

func describeProgress(p *cluster.Progress) string {
	if p == nil || p.Total == 0 {
		return ""
	}
	return fmt.Sprintf(" (%d%%, %d of %d MiB)", percent(p), p.Done/mebibyte, p.Total/mebibyte)
}
