package rewind

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/durable"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// Trim removes the WAL past after, and the timelines that are not in history.
// Later timelines go even if history has their number, since they may be from
// another promotion; streaming brings the right ones back.
//
// Each step leaves WAL that is whole as far as it goes, so an interrupted Trim
// is judged to need another.
func (r *Repairer) Trim(ctx context.Context, after wal.Position, history wal.History) error {
	data, err := r.inspectStopped(ctx)
	switch {
	case err != nil:
		return err
	case data.Condition != pgstate.Intact:
		return errors.New("cannot trim WAL: the data directory is empty or broken")
	case history.Find(after.Timeline).Timeline == 0:
		return fmt.Errorf("cannot trim WAL after %s: that timeline is not in the leader's history", after)
	case after.LSN < data.Applied.LSN:
		return fmt.Errorf("cannot trim WAL after %s: the data files may reflect it up to %s, so only a rewind can undo it",
			after, data.Applied)
	}
	if _, err := r.saveWAL(ctx, after, r.copyWritten); err != nil {
		return err
	}
	defer r.tendInBackground(ctx)

	g := r.dir.Geometry()
	cut := g.SegmentStart(after.LSN)
	foreign := func(t wal.Timeline) bool { return t > after.Timeline || history.Find(t).Timeline == 0 }
	entries, err := os.ReadDir(r.dir.WALDir())
	if err != nil {
		return err
	}
	var beyond, foreignSegments, foreignHistories []string
	for _, entry := range slices.Backward(entries) {
		start, isSegment := g.ParseSegmentName(entry.Name())
		switch timeline := datadir.HistoryTimeline(entry.Name()); {
		case isSegment && start.LSN >= after.LSN:
			beyond = append(beyond, entry.Name())
		case isSegment && foreign(start.Timeline):
			foreignSegments = append(foreignSegments, entry.Name())
		case timeline != 0 && foreign(timeline):
			foreignHistories = append(foreignHistories, entry.Name())
		}
	}
	if err := r.removeWAL(beyond); err != nil {
		return err
	}
	if after.LSN != cut {
		if err := r.cutSegment(after, data); err != nil {
			return err
		}
	}
	if err := r.removeWAL(foreignSegments); err != nil {
		return err
	}
	return r.removeWAL(foreignHistories)
}

// cutSegment zeroes the segment that holds after, from there on.
func (r *Repairer) cutSegment(after wal.Position, data pgstate.Data) error {
	// A timeline's first segment repeats its parent's, and may be the only copy.
	g := r.dir.Geometry()
	holder := after
	for _, branch := range upTo(data.History, data.End.Timeline) {
		if branch.Timeline > holder.Timeline && g.SegmentStart(branch.Begin) == g.SegmentStart(after.LSN) {
			holder.Timeline = branch.Timeline
		}
	}
	content, err := os.ReadFile(r.dir.SegmentPath(holder))
	if errors.Is(err, fs.ErrNotExist) && holder == after {
		return nil
	} else if err != nil {
		return err
	}
	clear(content[min(uint64(len(content)), uint64(after.LSN)%g.SegmentSize):])
	if err := forgetArchiveStatus(r.dir.WALDir(), g.SegmentName(after)); err != nil {
		return err
	}
	return durable.WriteFile(r.dir.SegmentPath(after), content, 0o600)
}

func (r *Repairer) removeWAL(names []string) error {
	for _, name := range names {
		if err := errors.Join(forgetArchiveStatus(r.dir.WALDir(), name), os.Remove(filepath.Join(r.dir.WALDir(), name))); err != nil {
			return err
		}
	}
	return durable.Sync(r.dir.WALDir())
}
