package ha

import (
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// leadership is one term as the leader, within one run of the agent.
type leadership struct {
	// record is the last of ours that is known to have been stored.
	record *cluster.Record
	since  mono.Instant
	// settled is false in a restarted agent until a write of its own has
	// landed, because the last run's writes may still do so.
	settled bool
	authority
	voterState

	// founding says that the data starts as a primary, with no promotion.
	founding bool
	// foretold is the history that the promotion under way will make, if that is known.
	foretold wal.History
	// gap is for Promote.
	gap uint64
	// restarted says that it has been the primary in this term already.
	restarted bool
	// servingTurn is when PostgreSQL was first seen as the primary; zero before.
	servingTurn uint64
	servingAt   mono.Instant
	// closed keeps clients out until confirmed: a former primary may hold
	// commits that it never acknowledged.
	closed bool
	// confirmed says that a commit quorum has all that this term began with.
	confirmed    bool
	checkpointed bool

	// aliveAt is the last sign that PostgreSQL makes progress.
	aliveAt mono.Instant
	flushed wal.LSN
	ending  *parting

	// previous is the record that the term replaced.
	previous *cluster.Record
	// armed says that the watchdog runs, and vetted that pre_promote has passed.
	armed, vetted bool
	takeover      takeover
}

func (n *Node) leadIfLeader() Decision {
	l := n.lead
	if l == nil {
		return Decision{}
	}
	if known := n.memory.Record; known.Term != l.record.Term || known.SystemID != l.record.SystemID ||
		!l.settled && n.store.write == nil && known != l.record || n.anotherClusterIsStored() || n.patroniTookTheKey() {
		n.lead = nil // a restarted agent resumes afresh; any other stops its primary
		return Decision{}
	}
	n.noteLease()
	n.speakForPatroni()
	n.callFailsafe()
	if l.ending == nil && !n.stoppingToRestart() {
		l.ending = n.reasonToStepDown()
	}
	if l.ending != nil && l.ending.stopBy == 0 && !n.owesBeforeStop(l.ending.grace) {
		l.ending.stopBy = n.now.Add(l.ending.grace + n.beat())
	}
	if l.ending != nil && (!n.server.running || n.leftToTheGuard()) {
		return n.endLeading()
	}

	stored := n.keepRecord(n.steerVoters())
	switch {
	case l.ending != nil:
		return n.run(Stop{l.ending.grace}, l.ending.decision("stopping PostgreSQL to hand over"))
	case n.exit != nil && n.leaveLeadToNextRun():
		return n.end(nil)
	case !l.settled:
		return stored.or(busy("resuming as the leader"))
	case n.now >= n.leadsUntil():
		return stored.or(troubled("my authority has run out, so PostgreSQL is suspended; trying to renew it"))
	case l.servingTurn == 0:
		return n.becomePrimary()
	}
	if restarting := n.restartPrimary(); restarting.made() {
		return restarting
	}
	l.takeover.end(n)
	n.memory.Closed = n.memory.Closed && !l.confirmed
	return n.serve(stored)
}

func (n *Node) anotherClusterIsStored() bool {
	stored := n.store.view.Record
	return stored != nil && stored.SystemID != n.lead.record.SystemID
}

func (n *Node) primarySetup() pgstate.Setup {
	l := n.lead
	return pgstate.Setup{
		Role:           cluster.RolePrimary,
		StandbyList:    l.standbyList(),
		Closed:         l.closed && !l.confirmed,
		ConfigRevision: n.store.view.Version.Config,
		LocalRevision:  n.opts.Revision,
	}
}

func (n *Node) becomePrimary() Decision {
	l, s := n.lead, &n.server
	switch {
	case s.job != nil:
		return s.jobReason
	case l.founding && !s.running:
		return n.start(Start{Setup: n.primarySetup(), AsPrimary: true}, busy("starting PostgreSQL as the primary"))
	case s.mayBePrimary():
		return n.awaitAnswer()
	case n.opts.NeedsWatchdog && !l.armed:
		return n.run(ArmWatchdog{}, busy("arming the watchdog: I won the election for term %d", l.record.Term))
	case n.opts.PrePromote && !l.vetted:
		return n.run(PrePromote, busy("running pre_promote: I won the election for term %d", l.record.Term))
	}
	promoting := busy("promoting: I won the election for term %d", l.record.Term)
	if wait := n.rememberBefore(promoting); wait.made() {
		return wait
	}
	n.foretell()
	setup := n.primarySetup()
	setup.Closed = setup.Closed || l.gap > 0 // no commit may come before the gap
	return n.run(Promote{setup, l.gap}, promoting)
}

// mayUndoTerm reports whether the promotion still waits on something that can refuse it.
func (n *Node) mayUndoTerm() bool {
	l := n.lead
	return (n.opts.NeedsWatchdog && !l.armed || n.opts.PrePromote && !l.vetted) &&
		l.servingTurn == 0 && !l.restarted && !n.server.mayBePrimary()
}

// headStart is how long work that can wait leaves a new primary to its first commits.
const headStart = 250 * time.Millisecond

// serve is the life of a primary. stored is what keepRecord has to say.
func (n *Node) serve(stored Decision) Decision {
	l, s := n.lead, &n.server
	// The checkpoint, and any rewind that waits for it, let the clients reconnect first.
	if !l.checkpointed && (l.founding || !n.within(headStart, l.servingAt)) {
		l.checkpointed = n.checkpointedSince(l.servingTurn)
	}
	handover := n.prepareSwitchover()
	switch {
	case l.ending != nil:
		return n.leadIfLeader()
	case s.seen.State != pgstate.Primary:
		if n.keepsRefusing() || n.now.Sub(s.answeredAt) > n.timeout() {
			return n.awaitAnswer()
		}
	case !s.has(n.primarySetup()):
		return n.run(Configure{n.primarySetup()}, stored.or(n.explainVoters()))
	}
	switch {
	case stored.made():
		return stored
	case handover.made():
		return handover
	case !l.confirmed || !l.list.Equal(l.record.Quorum) || l.changing:
		return n.explainVoters()
	case s.data.HasOld && !n.paused():
		return n.run(DiscardOld{}, busy("leading; deleting the data that my clone replaced"))
	}
	return n.explainLead()
}

func (n *Node) explainLead() Decision {
	record := n.lead.record
	switch {
	case record.Paused:
		return steady("leading; the cluster is paused, so there is no failover").endedBy(resumeCommand)
	case n.etcdIsSilent():
		return troubled("leading; etcd does not answer, so no failover is possible")
	case record.Mode == cluster.SyncOff:
		return steady("leading; replication is asynchronous")
	case record.Quorum.Acks == 0 && len(record.Members) == 1:
		return steady("leading, as the only member")
	case record.Quorum.Acks == 0:
		return troubled("leading alone: no standby can vote, so commits are on this node only and no failover is possible")
	case record.Kind == cluster.Mixed:
		return steady("leading beside Patroni, so a failover takes ttl; commits wait for %v", &record.Quorum)
	case record.Hold > 0:
		return troubled("leading on the lease: too few of my voters' agents answer (commits wait for %v)", &record.Quorum)
	}
	return steady("leading; commits wait for %v", &record.Quorum)
}

func (n *Node) observeAsLeader(seen *pgstate.Observation) {
	l := n.lead
	switch seen.State {
	case pgstate.Primary:
		if l.servingTurn == 0 && !n.server.data.Standby {
			l.servingTurn, l.servingAt = n.turn, n.now
			if l.founding {
				for _, p := range n.peers {
					p.keptUpAt = n.now // there was nothing to keep up with
				}
			}
		}
		if !seen.AwaitingFlush || seen.Flushed != l.flushed {
			l.aliveAt = n.now
		}
		n.observeVoters(seen)
		l.flushed = seen.Flushed
	case pgstate.Refusing, pgstate.Starting:
		l.aliveAt = n.now
	}
}

func (n *Node) writable() bool {
	l := n.lead
	return l != nil && l.confirmed && l.ending == nil && n.server.running && !n.server.setup.Closed
}

// opening reports whether a standby that was just promoted may be sent clients, so that they log in
// while its voters attach. Their commits wait for those, so it gives up if they are slow to come.
func (n *Node) opening() bool {
	l, s := n.lead, &n.server
	if l == nil || l.confirmed || l.founding || l.ending != nil || l.servingTurn == 0 || n.now.Sub(l.servingAt) >= n.timeout() {
		return false
	}
	takesLogins := s.seen.State == pgstate.Primary && !l.closed && !s.setup.Closed
	commitsWait := n.listIsApplied() && !l.wasEmpty && !l.drifted
	return takesLogins && commitsWait && !l.list.Equal(cluster.Blocked)
}
