package ha

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

const causeRestart = "a restart was requested"

// A restartOrder is a restart of PostgreSQL, from the request to its answer.
type restartOrder struct {
	id       uint64
	term     uint64
	asked    moment
	patience time.Duration
	// begunAt is when PostgreSQL was told to stop, and stopped says that it has.
	begunAt mono.Instant
	stopped bool
}

func (r Restart) begin(n *Node, id uint64) error {
	switch s := &n.server; {
	case n.occupied() != nil:
		return n.occupied()
	case n.memory.Record == nil || n.store.view == nil || s.data.Condition != pgstate.Intact:
		return fmt.Errorf("%s has not joined the cluster yet", n.opts.Name)
	case r.OnlyStandby && (n.lead != nil || s.mayBePrimary()):
		return fmt.Errorf("%s is no longer a standby", n.opts.Name)
	case rewritesData(s.job):
		return errors.New("a clone or a rewind is already in progress")
	case (n.lead != nil || s.mayBePrimary() || n.claiming()) && !n.writable():
		return fmt.Errorf("%s is changing its role; try again", n.opts.Name)
	}
	n.restart = &restartOrder{id: id, term: n.term(), asked: moment{n.turn, n.now},
		patience: cmp.Or(r.Timeout, max(n.store.settings.PrimaryStartTimeout, answerWait))}
	return nil
}

// restartStandby only stops PostgreSQL. The usual rules start it again.
func (n *Node) restartStandby() Decision {
	r, s := n.restart, &n.server
	switch {
	case r == nil || r.stopped:
		return Decision{}
	case !s.running:
		r.begunAt, r.stopped, n.owesStart = cmp.Or(r.begunAt, n.now), true, true
		return Decision{}
	}
	decision := n.leave(r.asked.at, "restarting", causeRestart)
	if _, stopping := s.job.(Stop); stopping {
		r.begunAt = cmp.Or(r.begunAt, n.now)
	}
	return decision
}

// stoppingToRestart reports whether the primary is down, or going, on purpose.
// The leader keeps its authority meanwhile, but not for ever.
func (n *Node) stoppingToRestart() bool {
	r := n.restart
	return r != nil && !r.stopped && n.within(n.stopGrace(shutdownGrace)+n.store.settings.PrimaryHangTimeout, r.begunAt)
}

// restartPrimary keeps the term and the timeline. Only so can a limit such as
// max_connections be lowered: a standby has to start with the old value.
func (n *Node) restartPrimary() Decision {
	l, s, r := n.lead, &n.server, n.restart
	if r == nil || r.stopped || r.term != l.record.Term {
		return Decision{}
	}
	restarting := busy("restarting PostgreSQL: %s", causeRestart)
	if r.begunAt == 0 {
		if n.awaitsCheckpoint(r.asked) {
			return Decision{}
		}
		if grace := n.stopGrace(shutdownGrace); n.owesBeforeStop(grace) {
			return n.run(Stop{grace}, restarting)
		}
		// Clients stay out until a commit quorum has the commits that the shutdown cuts short.
		r.begunAt, l.confirmed, l.closed, n.memory.Closed = n.now, false, true, true
	}
	switch {
	case s.running && n.stoppingToRestart():
		return n.run(Stop{n.stopGrace(shutdownGrace)}, restarting)
	case !s.described && n.stoppingToRestart():
		return n.run(Inspect{}, restarting)
	case s.running || !s.described || !s.data.Clean || l.record.Leader != n.self():
		r.stopped, n.owesStart = true, true
		l.ending = n.afterCrash()
		l.ending.release.Cause = "PostgreSQL did not shut down cleanly for a restart"
		return n.leadIfLeader()
	}
	r.stopped, l.restarted = true, true
	l.founding, l.since, l.aliveAt, l.servingTurn, l.barrier = true, n.now, n.now, 0, 0
	return n.becomePrimary()
}

func (n *Node) answerRestart() {
	r, s := n.restart, &n.server
	if r == nil {
		return
	}
	answer := Answer{ID: r.id}
	switch {
	case r.begunAt == 0 && n.term() != r.term:
		answer.Err, answer.Refused = errors.New("the leader changed before the restart began"), true
	case r.stopped && s.startedAt >= r.begunAt && (n.writable() ||
		n.lead == nil && s.seen.State == pgstate.Standby && (s.setup.Upstream.Name != "" || n.store.view.Version.Leader == 0 && n.paused() && !s.setup.Closed)):
	case r.stopped && s.exits.failures > 1:
		answer.Err = fmt.Errorf("PostgreSQL does not start (%w): see its log", s.exits.err)
	case !n.within(r.patience, r.asked.at) && (r.stopped || r.begunAt == 0):
		answer.Err = fmt.Errorf("status unknown: PostgreSQL is not back after %v; see `pgbatonctl explain`", r.patience)
	default:
		return
	}
	n.do(answer)
	n.restart = nil
}
