package ha

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// PgBouncer stays paused until it is told otherwise, whatever becomes of the
// one who paused it. So no PAUSE is sent until it is on the disks of its owner
// and of a witness, and each of them owes a RESUME until one has been answered.

// ResumePools resumes pools, once their route leads to the primary. PoolsResumed follows.
type ResumePools struct {
	Pause
	// AtOnce says not to wait for the route: it has been waited for, or no primary will come.
	AtOnce bool
}

// SavePauses puts all that is owed on disk, durably. PausesSaved follows.
type SavePauses struct{ Pauses []Pause }

func (ResumePools) isAction() {}
func (SavePauses) isAction()  {}

// PoolsResumed ends a ResumePools. It lists the pools that may still be paused.
type PoolsResumed struct{ Pause }

// PausesSaved ends a SavePauses.
type PausesSaved struct{ Err error }

// PausesRecalled brings what an earlier run saved.
type PausesRecalled struct{ Pauses []Pause }

// A debt is a pause that this node must see undone.
type debt struct {
	Pause
	since mono.Instant
	// sent says that this run has asked for the pause.
	sent bool
	// calling says that a PausePools or a ResumePools is under way.
	calling bool
	retry   retry
	// lateUntil keeps a witness's debt open after it has resumed: a silent owner may have a PAUSE on its way.
	lateUntil mono.Instant
}

// isFresh is false once a RESUME has been tried.
func (d *debt) isFresh() bool { return !d.Stuck && d.lateUntil == 0 }

type poolState struct {
	debts []*debt
	// settled has each owner's last pause that this node has undone for it.
	settled map[string]PauseID
	// durable is on disk, and is what the others are told.
	durable, saving []Pause
	isSaving, news  bool
	saveRetry       retry
	toldAt          mono.Instant
}

func (n *Node) debt(id PauseID) *debt {
	for _, d := range n.pools.debts {
		if d.ID == id {
			return d
		}
	}
	return nil
}

func hasPause(pauses []Pause, id PauseID) bool {
	return slices.ContainsFunc(pauses, func(p Pause) bool { return p.ID == id })
}

func (n *Node) owe(pause Pause) {
	pause.Stuck = false
	n.pools.debts = append(n.pools.debts, &debt{Pause: pause, since: n.now})
}

const (
	firstResumeRetry = 100 * time.Millisecond
	lastResumeRetry  = 5 * time.Second
)

func (e PoolsResumed) applyTo(n *Node) {
	d := n.debt(e.ID)
	if d == nil {
		return
	}
	d.calling, d.Stuck = false, len(e.Pools) > 0
	switch witness := d.ID.Owner != n.opts.Name; {
	case d.Stuck:
		d.Pools = e.Pools
		d.retry.record(n.now, errStillPaused, firstResumeRetry, lastResumeRetry)
	case witness && d.lateUntil == 0 && n.peer(d.ID.Owner).recent(n) == nil:
		d.lateUntil = n.now.Add(n.store.settings.TTL)
	default:
		d.Pools, n.pools.settled[d.ID.Owner] = nil, d.ID
	}
}

var errStillPaused = errors.New("a pool may still be paused")

func (e PausesSaved) applyTo(n *Node) {
	s := &n.pools
	if e.Err == nil {
		s.durable, s.news = s.saving, true
	}
	s.isSaving = false
	s.saveRetry.record(n.now, e.Err, 50*time.Millisecond, time.Second)
}

func (e PausesRecalled) applyTo(n *Node) {
	n.pools.durable = e.Pauses
	for _, pause := range e.Pauses {
		n.owe(pause)
	}
}

// tendPools resumes what is due, and keeps the disk and the others told of what is not.
func (n *Node) tendPools() {
	n.witnessPauses()
	s := &n.pools
	s.debts = slices.DeleteFunc(s.debts, func(d *debt) bool {
		return len(d.Pools) == 0 || n.isOurs(d.ID) && !d.sent && !n.holdsBack(d)
	})
	for _, d := range s.debts {
		if !d.calling && n.resumeIsDue(d) && !n.before(max(d.retry.at, d.lateUntil)) {
			d.calling = true
			n.do(ResumePools{Pause: d.Pause, AtOnce: d.Stuck || n.exit != nil && n.servingLeader() == ""})
		}
	}
	if !s.isSaving && !s.saved() && !n.before(s.saveRetry.at) {
		s.isSaving, s.saving = true, s.owed()
		n.do(SavePauses{s.saving})
	}
	if s.news || (len(s.debts) > 0 || n.othersOweForUs()) && !n.within(n.beat(), s.toldAt) {
		s.toldAt, s.news = n.now, false
		n.before(n.now.Add(n.beat()))
		for _, p := range n.peers {
			p.due = true
		}
	}
}

func (s *poolState) owed() (pauses []Pause) {
	for _, d := range s.debts {
		pauses = append(pauses, d.Pause)
	}
	return pauses
}

func (s *poolState) saved() bool {
	return slices.EqualFunc(s.debts, s.durable, func(d *debt, p Pause) bool {
		return d.ID == p.ID && d.Stuck == p.Stuck && slices.Equal(d.Pools, p.Pools)
	})
}

// isOurs reports whether this run of the agent began a pause.
func (n *Node) isOurs(id PauseID) bool { return id.Owner == n.opts.Name && id.Run == n.opts.Run }

// holdsBack reports whether a pause is for a handover that has yet to begin.
func (n *Node) holdsBack(d *debt) bool {
	w := n.switchover
	return w != nil && w.pausing.id == d.ID && w.begunAt == 0
}

// witnessPauses takes on the others' pauses, and lets go of those that their owners have undone.
func (n *Node) witnessPauses() {
	for _, p := range n.peers {
		report := p.recent(n)
		if report == nil {
			continue
		}
		for _, d := range n.pools.debts {
			if d.ID.Owner == p.Name && d.ID.Run == report.Run && !hasPause(report.Pauses, d.ID) {
				d.Pools = nil
			}
		}
		for _, pause := range report.Pauses {
			if pause.ID.Owner != p.Name || pause.ID.Run != report.Run || n.pools.wasSettled(pause.ID) {
				continue
			}
			if d := n.debt(pause.ID); d == nil && n.canResume(pause) {
				n.owe(pause)
			} else if d != nil && !d.Stuck {
				d.Pools = pause.Pools // the owner knows which never obeyed, and which it has resumed
			}
		}
	}
}

func (s *poolState) wasSettled(id PauseID) bool {
	last := s.settled[id.Owner]
	return last.Run == id.Run && last.Turn >= id.Turn
}

func (n *Node) canResume(pause Pause) bool {
	known := strings.Fields(n.opts.Pools.Addresses)
	return !slices.ContainsFunc(pause.Pools, func(pool cluster.Pool) bool { return !slices.Contains(known, pool.Address) })
}

// resumeIsDue says when clients have waited enough: there is a primary, or none is to be hoped for soon.
func (n *Node) resumeIsDue(d *debt) bool {
	owner, leader := n.peer(d.ID.Owner), n.servingLeader()
	report := owner.recent(n)
	switch {
	case n.holdsBack(d):
		return false
	case !d.isFresh():
		return !slices.ContainsFunc(n.pools.debts, (*debt).isFresh) // a repeat must not spoil the next handover
	case !n.within(n.opts.Pools.Timeout+candidateWait+shutdownGrace, d.since) || n.exitIsOverdue():
		return true
	case d.ID.Owner == n.opts.Name:
		return leader != "" || n.exit != nil && n.everyoneLeaves() // no witness stays to do it
	case report != nil && report.Run == d.ID.Run:
		return slices.ContainsFunc(report.Pauses, func(p Pause) bool { return p.ID == d.ID && p.Stuck })
	case report != nil:
		return leader != ""
	}
	silentSince := d.since
	if owner != nil {
		silentSince = max(silentSince, owner.heardAt)
	}
	// The owner's last heartbeat proves nothing, and a failover needs time.
	return !n.within(n.timeout(), silentSince) && (leader != "" && leader != d.ID.Owner || !n.within(3*n.timeout(), silentSince))
}

// othersOweForUs reports whether a witness has yet to hear that a pause of ours is over.
func (n *Node) othersOweForUs() bool {
	return slices.ContainsFunc(n.peers, func(p *peer) bool {
		return p.report != nil && len(p.report.Pauses) > 0 && p.recent(n) != nil &&
			slices.ContainsFunc(p.report.Pauses, func(pause Pause) bool { return n.isOurs(pause.ID) && !pause.Stuck })
	})
}

// resumeBeforeExit keeps an agent until a RESUME has been tried for every pause that it
// knows of. It cannot leave that to the others, who may be stopped at any moment.
func (n *Node) resumeBeforeExit() Decision {
	s := &n.pools
	if slices.ContainsFunc(s.debts, (*debt).isFresh) || (!s.saved() || n.othersOweForUs()) && !n.exitIsOverdue() {
		return busy("resuming PgBouncer before exiting")
	}
	return Decision{}
}

// exitIsOverdue reports whether an agent that has stopped its server has waited long enough for a handover to end.
func (n *Node) exitIsOverdue() bool {
	return n.exit != nil && !n.server.running && !n.within(n.opts.Pools.Timeout+2*n.timeout(), max(n.exit.at, n.server.changed.at))
}
