package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/jedib0t/go-pretty/v6/progress"
	"golang.org/x/term"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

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
