// Package mono is the type of monotonic time, apart from any clock, so that
// pure code can reckon with deadlines.
package mono

import (
	"math"
	"time"
)

// An Instant is a reading of one host's monotonic clock, in nanoseconds.
// Instants of different hosts cannot be compared. Zero is long ago.
type Instant int64

// Forever is later than every reading, with room to add to it.
const Forever Instant = math.MaxInt64 / 2

// Add returns the instant d after t.
func (t Instant) Add(d time.Duration) Instant { return t + Instant(d) }

// Sub returns the time from u to t.
func (t Instant) Sub(u Instant) time.Duration { return time.Duration(t - u) }
