package sim

import (
	"time"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

const poolerAddress = "pgbouncer:6432"

// A pooler is one PgBouncer, which the hosts that are tagged pooled know of.
type pooler struct {
	paused, byOperator bool
	// busy says that a transaction in it does not end, and unreachable that no packet gets there.
	busy, unreachable bool
	// unrouted says that its route never comes to lead to a primary.
	unrouted bool
}

func (h *host) poolOptions() ha.PoolOptions {
	if !h.pooled {
		return ha.PoolOptions{}
	}
	return ha.PoolOptions{Addresses: poolerAddress, Timeout: 3 * time.Second}
}

func (w *world) pausePooler(paused bool) {
	if w.pooler.paused != paused {
		w.tell(decided, "PgBouncer is %s", map[bool]string{true: "paused", false: "resumed"}[paused])
	}
	w.pooler.paused = paused
}

// stagePooler carries out a scenario's command, and reports whether there is such a one.
func (w *world) stagePooler(state string) bool {
	switch state {
	case "paused", "resumed":
		w.pausePooler(state == "paused")
		w.pooler.byOperator = w.pooler.paused
	case "busy", "unreachable", "well":
		w.pooler.busy, w.pooler.unreachable = state == "busy", state == "unreachable"
	case "unrouted":
		w.pooler.unrouted = true
	default:
		return false
	}
	return true
}

// callPooler runs do with what came of a call. An agent that is frozen meanwhile makes its call late.
func (a *agent) callPooler(patience time.Duration, do func(reached bool)) {
	if a.w.pooler.unreachable {
		a.w.after(max(patience, 0), &a.process, func() { do(false) })
		return
	}
	a.w.after(a.w.between(2*ms, 20*ms), &a.process, func() { do(true) })
}

func (a *agent) performOnPools(action ha.Action) {
	w, h := a.w, a.host
	switch action := action.(type) {
	case ha.SurveyPools:
		a.callPooler(h.when(action.Until)-w.now, func(reached bool) {
			found := ha.Pause{ID: action.ID}
			if reached && !w.pooler.paused {
				found.Pools = []cluster.Pool{{Address: poolerAddress}}
			}
			a.step(ha.PoolsSurveyed{Pause: found})
		})
	case ha.PausePools:
		a.callPooler(h.when(action.Until)-w.now, func(reached bool) {
			takes := w.between(ms, 50*ms)
			if !reached || w.pooler.paused {
				action.Pools = nil
			} else if w.pausePooler(true); w.pooler.busy {
				takes = max(h.when(action.Until)-w.now, 0)
			}
			a.send(takes, ha.PoolsPaused{Pause: action.Pause})
		})
	case ha.ResumePools:
		if w.pooler.unrouted && !action.AtOnce {
			w.after(5*time.Second, &a.process, func() { a.resumePooler(action.Pause) })
		} else {
			a.resumePooler(action.Pause)
		}
	case ha.SavePauses:
		a.whenDiskMoves(w.between(ms, 10*ms), func() {
			if h.diskFull > 0 {
				a.step(ha.PausesSaved{Err: errDiskFull})
				return
			}
			h.pauses = action.Pauses
			a.step(ha.PausesSaved{})
		})
	}
}

func (a *agent) resumePooler(pause ha.Pause) {
	a.callPooler(2*time.Second, func(reached bool) {
		if reached {
			a.w.pausePooler(false)
			pause.Pools = nil
		}
		a.step(ha.PoolsResumed{Pause: pause})
	})
}
