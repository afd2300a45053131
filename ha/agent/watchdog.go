package agent

import (
	"sync"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/watchdog"
)

// devicePatience is how long a promotion or an exit waits for the watchdog device.
const devicePatience = 2 * time.Second

func watchdogNeed(s *api.Snapshot) watchdog.Need {
	switch {
	case s.Member.Paused:
		return watchdog.Rest
	case s.Status.MayWrite(s.At):
		return watchdog.Feed
	case s.Status.CannotWrite():
		return watchdog.Rest
	}
	return watchdog.Starve
}

// A watchdogTurn is a turn of the loop, on its way to the goroutine that may wait for the device.
type watchdogTurn struct {
	watchdog.Turn
	// armed lets jobs go on. It is set from when the node begins to lead.
	armed func()
}

// watchdogInterval keeps an idle loop from waking another thread at every step.
const watchdogInterval = 500 * time.Millisecond

// standsFor reports whether the keeper can do without next.
func (t *watchdogTurn) standsFor(next watchdog.Turn) bool {
	elapsed := next.At.Sub(t.At)
	next.At = t.At
	return next == t.Turn && elapsed < watchdogInterval
}

func (a *agent) keepWatchdog(keeper *watchdog.Keeper) (leave func()) {
	turnOf := func(s *api.Snapshot) watchdog.Turn {
		return watchdog.Turn{At: s.At, Need: watchdogNeed(s), Config: a.Local().Watchdog, TTL: a.dynamic.Settings.TTL}
	}
	// The rules must know of a missing device before their first step.
	a.barLeadership(keeper.Step(turnOf(a.Snapshot())))

	turns, closed := make(chan watchdogTurn, 1), make(chan struct{})
	var last watchdogTurn
	a.watchers = append(a.watchers, func(s *api.Snapshot) {
		turn, armed := turnOf(s), last.armed
		if last.standsFor(turn) {
			return
		}
		if turn.Need != watchdog.Feed {
			armed = nil
		} else if armed == nil {
			armed = a.holdJobsForWatchdog(turn.Config)
		}
		last = watchdogTurn{turn, armed}
		select {
		case <-turns: // only the latest counts
		default:
		}
		turns <- last
	})
	go func() {
		defer close(closed)
		for turn := range turns {
			a.barLeadership(keeper.Step(turn.Turn))
			if turn.armed != nil {
				turn.armed()
			}
		}
		keeper.Close()
	}()
	return func() {
		if a.ctx.Err() == nil {
			return // the loop has panicked, which is no reason to disarm
		}
		close(turns)
		select {
		case <-closed:
		case <-time.After(devicePatience):
		}
	}
}

// barLeadership gives the rules the reason why this node must not lead, or withdraws it.
func (a *agent) barLeadership(reason string) {
	if old := a.cannotLead.Swap(&reason); old != nil && *old != reason {
		a.post(ha.Tick{})
	}
}

// holdJobsForWatchdog runs in the loop. It keeps the next job, which may be the
// promotion, from beginning until release is called or the device is overdue.
func (a *agent) holdJobsForWatchdog(settings config.Watchdog) (release func()) {
	previous, gate, answered := a.jobs.done, make(chan struct{}), make(chan struct{})
	a.jobs.done = gate
	go func() {
		defer close(gate)
		select {
		case <-answered:
		case <-time.After(devicePatience):
			if settings.Required {
				a.barLeadership("the watchdog " + settings.Device + " does not answer, and watchdog.mode is required")
			}
		}
		if *a.cannotLead.Load() != "" {
			a.catchUp(a.ctx) // by then the rules have cancelled the promotion
		}
		if previous != nil {
			<-previous
		}
	}()
	return sync.OnceFunc(func() { close(answered) })
}
