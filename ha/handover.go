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
	overdue := !n.within(n.store.settings.PrimaryHangTimeout, l.aliveAt) && s.job != PrePromote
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
		if n.opts.PrePromote && !l.vetted && l.servingTurn == 0 && !l.restarted && !s.mayBePrimary() {
			p.undo = l.previous // as when pre_promote fails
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

// heir returns the best member to take over, the named one if any, or nil if
// an election could not make it the primary now.
func (n *Node) heir(name string) *peer {
	record := n.memory.Record
	var best *peer
	electors := 0
	for _, p := range n.peers {
		report := p.recent(n)
		if report == nil || report.Following != record.Term || report.Unfit || report.NeedsRepair || report.Leaving {
			continue
		}
		if record.Quorum.Has(report.From) {
			electors++
		}
		if report.Tags.FailoverPriority > 0 && (name == p.Name || name == "" && (best == nil || n.betterHeir(report, best.report))) {
			best = p
		}
	}
	if record.Mode != cluster.SyncOff && (record.Quorum.Acks == 0 || electors < record.Quorum.Electors()) {
		return nil
	}
	return best
}

func (n *Node) betterHeir(a, b *Report) bool {
	quorum := &n.memory.Record.Quorum
	switch {
	case quorum.Has(a.From) != quorum.Has(b.From):
		return quorum.Has(a.From)
	case n.slotsOn(a.From.Name).Ready() != n.slotsOn(b.From.Name).Ready():
		return n.slotsOn(a.From.Name).Ready() > n.slotsOn(b.From.Name).Ready()
	case n.replaysPromptly(a) != n.replaysPromptly(b):
		return n.replaysPromptly(a)
	case a.Tags.FailoverPriority != b.Tags.FailoverPriority:
		return a.Tags.FailoverPriority > b.Tags.FailoverPriority
	}
	return a.Replayed > b.Replayed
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
	record := *n.memory.Record
	if n.parting == nil {
		n.parting = n.afterCrash()
		n.parting.term = record.Term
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
	if n.store.write != nil {
		return p.decision("giving up the lead")
	}

	release := p.release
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
	return p.decision("giving up the lead")
}

// restoreRelease writes the record again if etcd lost it after this node had resigned.
func (n *Node) restoreRelease() Decision {
	if !n.etcdWasRolledBack() || n.memory.Record.Leader != n.self() || n.exit != nil {
		return Decision{}
	}
	if member := n.unconfirmedRollback(); member != "" {
		return awaitingRollback(member)
	}
	record := *n.memory.Record
	record.Generation, record.Quorum = n.nextGeneration(), cluster.Quorum{}
	n.propose(cluster.Resign, 0, &record)
	return troubled("etcd has lost the cluster's state; writing it again")
}
