package guard

import (
	"context"
	"fmt"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/procs"
)

const (
	// patrolEvery is how often an enforcer looks unprompted while the deadline is
	// near or past: for a renewal, or for a server that was started too late.
	patrolEvery = 100 * time.Millisecond
	// A deadline is near once it is this close. Until then only a shorter one is announced.
	near = 3 * patrolEvery
	// longestRest is the most that an enforcer sleeps under a distant deadline.
	longestRest = 10 * time.Second
)

// needsAnnouncing reports whether an enforcer that knows the old deadline could be late for the next.
func needsAnnouncing(old, next mono.Instant) bool { return next < old || clock.Until(old) <= near }

// An enforcer holds a server to the deadline. The guard runs one, and the
// agent runs another just behind it, in case the guard is frozen or dead.
type enforcer struct {
	dataDir    string
	grace, lag time.Duration
	log        *backgroundLog
	deadline   func() mono.Instant
	wake       chan struct{}

	last        mono.Instant // the deadline at the previous step
	suspendedAt mono.Instant // zero unless this enforcer holds a server suspended
}

func (e *enforcer) poke() {
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

func (e *enforcer) run(ctx context.Context) {
	e.last = untold
	for {
		select {
		case <-time.After(e.step(ctx)):
		case <-e.wake:
		case <-ctx.Done():
			return
		}
	}
}

// step acts on the present deadline, and returns how soon to look again.
func (e *enforcer) step(ctx context.Context) time.Duration {
	deadline := e.deadline()
	if deadline == untold {
		return patrolEvery
	}
	if clock.Until(deadline.Add(e.lag)) <= 0 {
		e.last = deadline
		return min(e.restrain(ctx), patrolEvery)
	}
	// Only after a lapse, or on taking over, can an enforcer have left a suspension.
	if clock.Until(e.last) > 0 || clock.Until(deadline) > 0 && e.release() {
		e.last = deadline
	}
	if left := clock.Until(deadline); e.last == deadline && left > near {
		return min(left-near+patrolEvery, longestRest)
	}
	return min(clock.Until(deadline.Add(e.lag)), patrolEvery)
}

func (e *enforcer) restrain(ctx context.Context) time.Duration {
	census, err := procs.Count(e.dataDir)
	if err == nil && census.Total == 0 {
		e.suspendedAt = 0
		return patrolEvery
	}
	first := e.suspendedAt == 0
	if first || census.Running > 0 {
		err := procs.Suspend(e.dataDir)
		if first {
			e.suspendedAt = clock.Now()
		}
		if first && (census.Running > 0 || err != nil) {
			e.log.act("suspend PostgreSQL: its deadline has passed", err)
		}
	}
	if left := clock.Until(e.suspendedAt.Add(e.grace + e.lag)); left > 0 {
		return left
	}
	if clock.Until(e.deadline()) > 0 {
		return 0
	}
	ctx, cancel := context.WithTimeout(ctx, killPatience)
	defer cancel()
	e.log.act(fmt.Sprintf("kill PostgreSQL: no new deadline came within %s", e.grace), procs.Kill(ctx, e.dataDir))
	e.suspendedAt = 0
	return patrolEvery
}

// release resumes a server that an enforcer suspended, and reports whether that is settled.
func (e *enforcer) release() bool {
	census, err := procs.Count(e.dataDir)
	if err != nil {
		return false
	}
	if census.Suspended > 0 || e.suspendedAt != 0 && census.Running < census.Total {
		e.log.act("resume PostgreSQL: it has a new deadline", procs.Resume(e.dataDir))
	}
	e.suspendedAt = 0
	return true
}
