package sim

import (
	"fmt"
	"slices"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

const (
	segmentSize = 16 << 20
	recordSize  = 0x100
)

// A timeline is the work of one initdb or one promotion. Twins have the same
// number, and only the model can always tell them apart.
type timeline struct {
	parent *timeline
	// creator is the directory that made it.
	creator string
	// history is what its history file says, so it names no creators.
	history wal.History
}

func newTimeline(id wal.Timeline, after *record, creator string) *timeline {
	if after == nil {
		return &timeline{creator: creator, history: wal.History{{Timeline: id}}}
	}
	history := append(slices.Clip(after.timeline.history), wal.Branch{Timeline: id, Begin: after.end})
	return &timeline{parent: after.timeline, creator: creator, history: history}
}

func (t *timeline) id() wal.Timeline { return t.history.Tip().Timeline }

// seemsIn reports whether, going by history files alone, t is part of history.
func (t *timeline) seemsIn(history wal.History) bool {
	return len(t.history) <= len(history) && slices.EqualFunc(t.history, history[:len(t.history)], wal.Branch.Same)
}

// A record is a WAL record, and stands for the whole log that ends with it.
type record struct {
	previous *record
	timeline *timeline
	end      wal.LSN
	commit   bool
}

func (r *record) position() wal.Position {
	return wal.Position{Timeline: r.timeline.id(), LSN: r.end}
}

func (r *record) String() string { return r.position().String() }

// upTo returns the part of the log that ends at or before lsn.
func (r *record) upTo(lsn wal.LSN) *record {
	for r != nil && r.end > lsn {
		r = r.previous
	}
	return r
}

// holds reports whether other is part of the log. Nil is part of any.
func (r *record) holds(other *record) bool { return other == nil || r.upTo(other.end) == other }

// common returns the longest log that is part of both.
func (r *record) common(other *record) *record {
	for r != other && r != nil && other != nil {
		if r.end > other.end {
			r = r.previous
		} else {
			other = other.previous
		}
	}
	if r != other {
		return nil
	}
	return r
}

func (r *record) lastCommit() *record {
	for r != nil && !r.commit {
		r = r.previous
	}
	return r
}

// seemsIn reports whether, going by history files alone, r is part of history.
func (r *record) seemsIn(history wal.History) bool {
	depth := len(r.timeline.history)
	return r.timeline.seemsIn(history) && (depth == len(history) || r.end <= history[depth].Begin)
}

// A directory is a data directory that is not empty.
type directory struct {
	id, systemID string
	// tip is its last whole record, and applied the last in its data files.
	tip, applied *record
	// torn says that part of a record follows tip, up to the end of the segment.
	torn bool
	// newest is the highest timeline that it has a history file for.
	newest *timeline
	// checkpointed is the timeline that its control file shows.
	checkpointed *timeline
	// needs is set while it has a backup_label: what it must replay to be consistent.
	needs                  *record
	standby, clean, broken bool
	// corrupt says that the startup process crashes on it, though it looks intact.
	corrupt bool

	// oldest is where the WAL that it has not recycled begins.
	oldest wal.LSN
	slots  [maxHosts]slot
	// old is the directory that it replaced.
	old *directory
}

type slot struct {
	exists bool
	keeps  wal.LSN
}

func (d *directory) usable() bool { return d != nil && !d.broken && !d.corrupt }

func (h *host) newDataID() string { return fmt.Sprintf("%s%d", h.name, h.w.nextSerial()) }

// describe is what the agent can read from a directory. Where the WAL ends can
// be read only while that stands still.
func (d *directory) describe(still bool) pgstate.Data {
	if d == nil {
		return pgstate.Data{}
	}
	data := pgstate.Data{Condition: pgstate.Broken, ID: d.id, SystemID: d.systemID, HasOld: d.old != nil}
	if d.broken {
		return data
	}
	data.Condition, data.Standby, data.History = pgstate.Intact, d.standby, d.newest.history
	if still {
		data.End, data.Applied = d.tip.position(), d.tip.position()
		data.Torn, data.Clean, data.Restoring = d.torn, d.clean, d.needs != nil
		if d.clean && d.standby {
			data.Applied = d.applied.position()
		}
	}
	return data
}

// recycle removes the WAL that no slot keeps.
func (d *directory) recycle() {
	oldest := d.applied.end
	for _, slot := range d.slots {
		if slot.exists {
			oldest = min(oldest, slot.keeps)
		}
	}
	d.oldest = max(d.oldest, oldest)
}
