package ha

import (
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// PoolOptions say how to pause PgBouncer. The zero value is for a node that does not.
type PoolOptions struct {
	// Addresses are separated by spaces, since Options must be comparable.
	Addresses string
	// Timeout is the longest that the pools may delay a handover.
	Timeout time.Duration
}

// A Pause names pools that may be paused for a handover. It is immutable.
type Pause struct {
	ID    PauseID        `json:"id"`
	Pools []cluster.Pool `json:"pools"`
	// Stuck says that the sender has failed to resume them.
	Stuck bool `json:"stuck,omitempty"`
}

// A PauseID tells a pause from every other.
type PauseID struct {
	Owner string `json:"owner"`
	Run   uint64 `json:"run"`
	Turn  uint64 `json:"turn"`
}

// SurveyPools finds the pools that answer by Until, and that no operator has paused. PoolsSurveyed follows.
type SurveyPools struct {
	ID    PauseID
	Until mono.Instant
}

// PausePools pauses pools, and waits for their transactions to end, but not past Until. PoolsPaused follows.
type PausePools struct {
	Pause
	Until mono.Instant
}

func (SurveyPools) isAction() {}
func (PausePools) isAction()  {}

// PoolsSurveyed ends a SurveyPools.
type PoolsSurveyed struct{ Pause }

// PoolsPaused ends a PausePools, of which nothing more will arrive. It lists the pools that may have obeyed.
type PoolsPaused struct{ Pause }

// A pausing is a switchover's progress with the pools.
type pausing struct {
	id                       PauseID
	since                    mono.Instant
	surveying, surveyed, end bool
}

func (p *pausing) underWay() bool { return p.since != 0 && !p.end }

// pausePools holds back a handover until the pools are paused, or time is up.
func (n *Node) pausePools(w *switchover) Decision {
	p, timeout := &w.pausing, n.opts.Pools.Timeout
	if p.since == 0 && timeout > 0 {
		p.since, p.id = n.now, PauseID{n.opts.Name, n.opts.Run, n.turn}
	}
	d := n.debt(p.id)
	switch {
	case p.end || !n.within(timeout, p.since) || p.surveyed && (d == nil || d.sent && !d.calling):
		p.end = true
		return Decision{}
	case !p.surveying && !p.surveyed:
		// A pool that the last handover has yet to resume would pass for an operator's.
		if !slices.ContainsFunc(n.pools.debts, (*debt).isFresh) {
			p.surveying = true
			n.do(SurveyPools{p.id, n.now.Add(timeout / 3)})
		}
	case d == nil:
	case d.sent:
		return busy("pausing PgBouncer: %s", w.cause)
	case hasPause(n.pools.durable, p.id) && n.witnessed(p.id):
		d.sent, d.calling = true, true
		n.do(PausePools{d.Pause, p.since.Add(timeout)})
		return busy("pausing PgBouncer: %s", w.cause)
	case !n.within(timeout*2/3, p.since):
		return troubled("PgBouncer is not paused yet: the pause must first be saved here and by a standby with the same pgbouncer.addresses")
	}
	return busy("preparing to pause PgBouncer: %s", w.cause)
}

func (n *Node) witnessed(id PauseID) bool {
	return slices.ContainsFunc(n.peers, func(p *peer) bool { return p.recent(n) != nil && hasPause(p.report.Pauses, id) })
}

func (e PoolsSurveyed) applyTo(n *Node) {
	if w := n.switchover; w != nil && w.pausing.id == e.ID && w.pausing.underWay() {
		w.pausing.surveying, w.pausing.surveyed = false, true
		n.owe(e.Pause)
	}
}

func (e PoolsPaused) applyTo(n *Node) {
	if d := n.debt(e.ID); d != nil {
		d.calling, d.Pools = false, e.Pools
	}
}
