// Package clock reads the host's monotonic clock, which the agent and its
// guard share and which steps of the wall clock leave alone.
package clock

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
)

// Now returns the present instant.
func Now() mono.Instant {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts) // fails only for an unknown clock
	return mono.Instant(ts.Nano())
}

// Until returns how long it is until t; negative if t has passed.
func Until(t mono.Instant) time.Duration { return t.Sub(Now()) }

// Sleep waits for span, or until ctx ends. It reports whether ctx outlasted it.
func Sleep(ctx context.Context, span time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(span):
		return true
	}
}
