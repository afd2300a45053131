package datadir

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/pgbaton/pgbaton/internal/lazy"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/wal"
)

var (
	recordLine = lazy.Regexp(`^rmgr: (\S+) +len \(rec/tot\): *\d+/ *(\d+), tx: *\d+, lsn: (\w+/\w+), prev \S+ desc: (\w*)`)
	// lastGoodRecord is in the complaint with which pg_waldump meets the end of WAL.
	lastGoodRecord = lazy.Regexp(`error in WAL record at (\w+/\w+)`)
	noRecord       = lazy.Regexp(`error in WAL record at|could not find a valid record`)
)

// A record is the extent of one WAL record; zero for none.
type record struct{ start, end wal.LSN }

// endOfWAL returns where the last whole record that recovery would reach ends.
// It is never less than what the control file vouches for.
func (d *Dir) endOfWAL(ctx context.Context, control pgbin.Control, history wal.History) (wal.Position, error) {
	reached := control.Checkpoint
	if control.MinRecovery.LSN > reached.LSN {
		reached = control.MinRecovery
	}
	for _, from := range slices.Backward(append([]wal.Position{reached}, laterBranches(history, reached)...)) {
		last, err := d.lastRecord(ctx, from)
		if err != nil || last.end != 0 {
			return wal.Position{Timeline: from.Timeline, LSN: last.end}, err
		}
	}
	return reached, nil
}

// laterBranches returns the starts of the timelines that replay can go on to from a position.
func laterBranches(history wal.History, from wal.Position) (starts []wal.Position) {
	if history.Find(from.Timeline).Timeline == 0 {
		return nil
	}
	for _, branch := range history {
		if branch.Timeline > from.Timeline {
			if branch.Begin < from.LSN {
				return nil
			}
			starts = append(starts, wal.Position{Timeline: branch.Timeline, LSN: branch.Begin})
		}
	}
	return starts
}

// lastRecord finds the last whole record at or after from, on its timeline.
func (d *Dir) lastRecord(ctx context.Context, from wal.Position) (record, error) {
	limit, err := d.writtenUpTo(from)
	if err != nil || limit <= from.LSN {
		return record{}, err
	}
	// A segment is flushed before the next is begun, so only the last can have a
	// hole. Checking it quietly is many times faster than printing it.
	g := d.Geometry()
	near := max(from.LSN, g.SegmentStart(limit-1))
	_, complaint, err := d.waldump(ctx, from.Timeline, near, limit, "--quiet")
	if err != nil {
		return record{}, err
	}
	if match := lastGoodRecord().FindStringSubmatch(complaint); match != nil {
		lastGood, err := wal.ParseLSN(match[1])
		if err != nil {
			return record{}, err
		}
		near = max(near, lastGood)
	} else if complaint == "" {
		// The segment is full, or ends in a switch and padding.
		segment := g.SegmentStart(limit - 1)
		length, err := d.WrittenLength(wal.Position{Timeline: from.Timeline, LSN: segment})
		if err != nil {
			return record{}, err
		}
		near = max(near, g.pageStart(segment+wal.LSN(length)-1))
	}
	// Step back until a record starts in view.
	for step := wal.LSN(g.PageSize); ; step *= 4 {
		last, _, err := d.waldump(ctx, from.Timeline, near, limit)
		if err != nil || last.end != 0 || near == from.LSN {
			return last, err
		}
		near = max(from.LSN, g.pageStart(near-min(near, step)))
	}
}

// writtenUpTo returns the end of the unbroken run of written segments from a position on.
func (d *Dir) writtenUpTo(from wal.Position) (wal.LSN, error) {
	g := d.Geometry()
	for at := g.SegmentStart(from.LSN); ; at = g.segmentEnd(at) {
		if written, err := d.Written(wal.Position{Timeline: from.Timeline, LSN: at}); !written {
			return at, err
		}
	}
}

// HasRecordAt reports whether a whole valid record follows the one that ends at
// end, on that timeline or a later local one.
func (d *Dir) HasRecordAt(ctx context.Context, end wal.Position) (bool, error) {
	if err := d.learnGeometry(ctx); err != nil {
		return false, err
	}
	history, err := NewestHistory(d.WALDir())
	if err != nil {
		return false, err
	}
	found, err := d.hasRecordOnTimeline(ctx, end)
	for _, branch := range history {
		if !found && err == nil && branch.Timeline > end.Timeline {
			found, err = d.hasRecordOnTimeline(ctx, wal.Position{Timeline: branch.Timeline, LSN: end.LSN})
		}
	}
	return found, err
}

func (d *Dir) hasRecordOnTimeline(ctx context.Context, end wal.Position) (bool, error) {
	if length, err := d.claimedLength(end); length == 0 {
		return false, err
	}
	limit, err := d.writtenUpTo(end)
	if err != nil || limit <= end.LSN {
		return false, err
	}
	next, _, err := d.waldump(ctx, end.Timeline, end.LSN, limit, "--limit=1")
	return next.start == d.Geometry().skipHeader(end.LSN), err
}

// waldump returns the last record that pg_waldump prints, and what it says of
// the invalid WAL that stopped it. All segments up to limit must exist: it waits
// five seconds for a missing one.
func (d *Dir) waldump(ctx context.Context, timeline wal.Timeline, start, limit wal.LSN, options ...string) (
	last record, complaint string, err error,
) {
	g := d.Geometry()
	out, err := d.bin.Output(ctx, "pg_waldump", append(options, "--path", d.WALDir(), "--start", start.String(),
		g.SegmentName(wal.Position{Timeline: timeline, LSN: start}),
		g.SegmentName(wal.Position{Timeline: timeline, LSN: limit - 1}))...)
	if err != nil {
		var exit *exec.ExitError
		if complaint = err.Error(); !errors.As(err, &exit) || !noRecord().MatchString(complaint) {
			return record{}, "", err
		}
	}
	for _, line := range slices.Backward(strings.Split(out, "\n")) {
		if match := recordLine().FindStringSubmatch(line); match != nil {
			length, lengthErr := strconv.ParseUint(match[2], 10, 32)
			lsn, lsnErr := wal.ParseLSN(match[3])
			last = record{start: lsn, end: g.recordEnd(lsn, length)}
			if match[1] == "XLOG" && match[4] == "SWITCH" {
				last.end = g.segmentEnd(last.end - 1)
			}
			return last, complaint, errors.Join(lengthErr, lsnErr)
		}
	}
	return record{}, complaint, nil
}
