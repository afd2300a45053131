package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/ledger"
)

// A history is what the clients were told, and what the nodes held after that.
type history struct {
	acks      []ledger.Ack
	sightings []ledger.Sighting
	thaws     []thaw
	tables    []table
}

// A thaw is when a wholly frozen host was resumed, which takes a moment.
type thaw struct {
	server   string
	from, to time.Time
}

// A table is the IDs of one node's rows, in order.
type table struct {
	server string
	rows   []int64
}

// wakingInstant is how long a thawed host may take local commits before its guard has run.
const wakingInstant = 500 * time.Millisecond

const clockFormat = "15:04:05.000"

var (
	errLost       = errors.New("acknowledged commits were lost")
	errVanished   = errors.New("rows that were read on a primary have vanished")
	errTwoWriters = errors.New("two writers overlapped")
	errDiverged   = errors.New("the nodes have not converged")
)

// check returns every promise that the history breaks.
func (h history) check() error {
	errs := []error{h.oneWriter()}
	for _, t := range h.tables {
		errs = append(errs, h.keepsCommits(t), h.keepsReads(t), converged(h.tables[0], t))
	}
	return errors.Join(errs...)
}

func (t table) has(id int64) bool {
	_, found := slices.BinarySearch(t.rows, id)
	return found
}

func (h history) keepsCommits(t table) error {
	lost := slices.DeleteFunc(slices.Clone(h.acks), func(ack ledger.Ack) bool { return !ack.Durable || t.has(ack.ID) })
	if len(lost) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s lacks %d, the first acknowledged by %s on timeline %d at %s",
		errLost, t.server, len(lost), lost[0].Server, lost[0].Timeline, lost[0].Acked.Format(clockFormat))
}

func (h history) keepsReads(t table) error {
	gone := slices.DeleteFunc(slices.Clone(h.sightings), func(s ledger.Sighting) bool { return t.has(s.ID) })
	if len(gone) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s lacks %d, the first read on %s at %s",
		errVanished, t.server, len(gone), gone[0].Server, gone[0].At.Format(clockFormat))
}

func (h history) oneWriter() error {
	overlaps := slices.DeleteFunc(ledger.FindOverlaps(h.acks), func(o ledger.Overlap) bool { return h.tookWhileWaking(o.Stale) })
	if len(overlaps) == 0 {
		return nil
	}
	first := overlaps[0]
	return fmt.Errorf("%w in %d commits: at %s, %s (durable: %t)",
		errTwoWriters, len(overlaps), first.Stale.Acked.Format(clockFormat), first, first.Stale.Durable)
}

// tookWhileWaking is the one stated exception to there being one writer.
func (h history) tookWhileWaking(ack ledger.Ack) bool {
	return !ack.Durable && slices.ContainsFunc(h.thaws, func(t thaw) bool {
		// The answer may be late, so it is the sending that must be early.
		return t.server == ack.Server && ack.Acked.After(t.from) && ack.Sent.Before(t.to.Add(wakingInstant))
	})
}

func converged(a, b table) error {
	if slices.Equal(a.rows, b.rows) {
		return nil
	}
	return fmt.Errorf("%w: the %d rows of %s differ from the %d of %s", errDiverged, len(b.rows), b.server, len(a.rows), a.server)
}
