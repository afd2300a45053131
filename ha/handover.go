package ha

import (
	"cmp"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// A parting is the end of a term: first PostgreSQL stops, then etcd is told.
type parting struct {
	term    uint64
	release cluster.Release
	// grace is how long a clean shutdown may take.
	grace   time.Duration
	planned bool
	// stopBy is the guard's deadline, and fenced says that it had to be relied on.
	stopBy mono.Instant
	fenced bool
	// drifted says that the record's voters may lack commits.
	drifted bool
	// undo is the record to put back, after a term in which nothing was promoted.
	undo *cluster.Record
}

func (p *parting) decision(doing string) Decision {
	if p.planned {
		return busy("%s: %s", doing, p.release.Cause)
	}
	return troubled("%s: %s", doing, p.release.Cause)
}

// crashLoopWindow is how long a crash counts against a primary.
const crashLoopWindow = 10 * time.Minute

// reasonToStepDown applies the rules for a sick primary. It returns nil for a healthy one.
func (n *Node) reasonToStepDown() *parting {
	l, s := n.lead, &n.server
	because := func(cause string) *parting { return &parting{release: cluster.Release{Cause: cause}} }
	_, promotionFailed := s.failed.(Promote)
	overdue := !n.within(n.store.settings.PrimaryHangTimeout, l.aliveAt) && s.job != PrePromote && s.job != ArmWatchdog{}
	orderly := func(cause string) *parting {
		return &parting{release: cluster.Release{Cause: cause}, grace: n.stopGrace(shutdownGrace), planned: true}
	}
	switch {
	case !s.running && (!l.founding || s.startedAt >= l.since):
		return n.afterCrash()
	case n.paused():
		return nil
	case s.seen.DataLost || l.record.Leader != n.self():
		return because("the data directory was emptied or replaced")
	case l.servingTurn != 0 && (s.seen.State == pgstate.Standby || s.seen.State == pgstate.Starting):
		return because("PostgreSQL was restarted by something else")
	case l.servingTurn == 0 && !l.founding && !s.mayBePrimary() && !s.drained:
		return because("PostgreSQL is no longer ready to be promoted")
	case l.servingTurn == 0 && !l.unchecked && (overdue || promotionFailed && s.retry.err != nil):
		return because("the promotion did not finish")
	case overdue && n.heir("") != nil:
		return because("PostgreSQL has not answered or flushed WAL for primary_hang_timeout")
	case n.exit != nil && !n.keepsPostgres() && (n.switchover == nil || n.everyoneLeaves()):
		return orderly(causeShutdown)
	case n.opts.CannotLead != "":
		p := orderly(n.opts.CannotLead)
		if n.mayUndoTerm() {
			p.undo = l.previous
		}
		return p
	case n.store.settings.Remote.On:
		p := orderly("the cluster is to become a standby cluster")
		p.release.Successor, p.release.Patience = n.opts.Name, n.store.settings.TTL
		return p
	}
	return nil
}

// stopGrace is how long a primary gets to shut down cleanly.
func (n *Node) stopGrace(usual time.Duration) time.Duration {
	if n.lead.record.Mode == cluster.SyncOff {
		return shutdownGrace // killing it could lose commits
	}
	return cmp.Or(n.store.settings.PrimaryStopTimeout, usual)
}

// vetoPromotion ends a term whose pre_promote has failed.
func (n *Node) vetoPromotion(err error) {
	n.barredUntil = n.now.Add(n.store.settings.TTL)
	if l := n.lead; l != nil && l.ending == nil {
		l.ending = &parting{release: cluster.Release{Cause: err.Error()}, grace: handoverGrace, undo: l.previous}
	}
}

// afterCrash says how to part when PostgreSQL has stopped by itself.
func (n *Node) afterCrash() *parting {
	settings, seen := &n.store.settings, &n.server.seen
	p := &parting{release: cluster.Release{Cause: "PostgreSQL is not running"}}
	if seen.Detail != "" {
		p.release.Cause += " (" + seen.Detail + ")"
	}
	switch {
	case seen.DataLost:
	case settings.PrimaryStartTimeoutSet || n.memory.Record.Mode == cluster.SyncOff:
		p.release.Successor, p.release.Patience = n.opts.Name, settings.PrimaryStartTimeout
	case seen.ChildCrashed && n.crashedAt != 0 && n.now.Sub(n.crashedAt) < crashLoopWindow:
		// The role has been away and come back: the fault follows it, so moving it again cures nothing.
		p.release.Cause += ", and not for the first time, so it restarts here"
		p.release.Successor, p.release.Patience = n.opts.Name, settings.TTL
	}
	if seen.ChildCrashed {
		n.crashedAt = n.now
	}
	return p
}

// leftToTheGuard reports whether the guard has stopped a primary that the
// agent could not see stop, as when its disk hangs.
func (n *Node) leftToTheGuard() bool {
	p := n.lead.ending
	p.fenced = p.stopBy != 0 && n.deadline > 0 && n.deadline <= p.stopBy && !n.before(p.stopBy.Add(n.timeout()/2))
	return p.fenced
}

// endLeading follows the stop of PostgreSQL.
func (n *Node) endLeading() Decision {
	l := n.lead
	n.lead, n.parting = nil, l.ending
	if _, stopping := n.server.job.(Stop); stopping {
		n.server.jobReason = l.ending.decision("giving up the lead") // it may outlast the server's last process
	}
	n.parting.term, n.parting.drifted = l.record.Term, l.drifted
	if n.parting.planned && l.record.Mode == cluster.SyncOff && !n.parting.fenced {
		return Decision{} // the release must say where the WAL ends
	}
	return n.resignIfStillNamed()
}

// resignIfStillNamed tells the others that they need not wait for this node.
func (n *Node) resignIfStillNamed() Decision {
	s := &n.server
	if n.store.view == nil || !n.stillNamed() {
		if n.store.view != nil && n.parting != nil && n.memory.Record != nil {
			n.parting = nil
		}
		return n.restoreRelease()
	}
	if n.parting == nil {
		n.parting = n.afterCrash()
		n.parting.term = n.term()
	}
	p := n.parting
	switch {
	case s.running && !n.paused() && !p.fenced:
		// An earlier run may have asked for a promotion that has yet to happen.
		return n.run(Stop{}, p.decision("stopping PostgreSQL to hand over"))
	case n.exit != nil && !n.within(n.timeout(), max(n.exit.at, s.changed.at)):
		return Decision{}
	case n.etcdIsBehind():
		if member := n.unconfirmedRollback(); member != "" {
			return awaitingRollback(member)
		}
		p.drifted = true // the remembered voters may be out of date
	}
	if n.store.write == nil {
		n.resign()
	}
	return p.decision("giving up the lead")
}

func (n *Node) resign() {
	s, p := &n.server, n.parting
	record, release := *n.memory.Record, p.release
	if p.planned && record.Mode == cluster.SyncOff {
		if s.data.Clean && !p.fenced {
			release.End = s.data.End.LSN
		} else if n.exit == nil {
			release.Successor, release.Patience = n.opts.Name, n.store.settings.PrimaryStartTimeout
		}
	}
	if undo := p.undo; undo != nil {
		// What it said of the commits is as true as ever, so the others can be elected.
		record.Leader, record.Branch, record.Mode, record.Quorum = undo.Leader, undo.Branch, undo.Mode, undo.Quorum
		record.Kind, record.Failsafe = undo.Kind, undo.Failsafe
	}
	if p.drifted {
		record.Quorum = cluster.Quorum{}
	}
	if release.Successor != n.opts.Name && !p.drifted && n.heir("") != nil {
		n.abstainUntil = n.now.Add(release.Patience + n.timeout())
	}
	record.Generation, record.Release, record.Hold, record.Paused = n.nextGeneration(), &release, 0, false
	n.propose(cluster.Resign, 0, &record)
}
