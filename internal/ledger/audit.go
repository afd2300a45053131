package ledger

import (
	"fmt"
	"time"

	"github.com/pgbaton/pgbaton/internal/wal"
)

// An Overlap is proof of two writers: Stale was sent after another server had
// acknowledged Successor on a later timeline, or on a twin of the same one.
type Overlap struct {
	Stale, Successor Ack
}

func (o Overlap) String() string {
	return fmt.Sprintf("%s acknowledged a write on timeline %d that was sent %s after %s acknowledged one on timeline %d",
		o.Stale.Server, o.Stale.Timeline, o.Stale.Sent.Sub(o.Successor.Acked), o.Successor.Server, o.Successor.Timeline)
}

// FindOverlaps is Ledger.Overlaps for any acknowledgements, oldest first.
func FindOverlaps(acks []Ack) []Overlap {
	type reign struct {
		server   string
		timeline wal.Timeline
	}
	var (
		found  []Overlap
		firsts []Ack
		seen   = map[reign]bool{}
	)
	for _, ack := range acks {
		for _, first := range firsts {
			if first.Server != ack.Server && first.Timeline >= ack.Timeline && ack.Sent.After(first.Acked) {
				found = append(found, Overlap{Stale: ack, Successor: first})
				break
			}
		}
		if r := (reign{ack.Server, ack.Timeline}); !seen[r] {
			seen[r] = true
			firsts = append(firsts, ack)
		}
	}
	return found
}

func longestGap(acks []Ack, from, to time.Time) time.Duration {
	var longest time.Duration
	last := from
	for _, ack := range acks {
		if ack.Durable && ack.Acked.After(from) && ack.Acked.Before(to) {
			longest = max(longest, ack.Acked.Sub(last))
			last = ack.Acked
		}
	}
	return max(longest, to.Sub(last))
}
