package ha

import (
	"cmp"
	"slices"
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

	// previous is the record that the term replaced, and vetted says that pre_promote has passed.
	previous *cluster.Record
	vetted   bool
	takeover takeover
}

// A claim is what a candidate needs to begin its term, should its write land.
type claim struct {
	list             cluster.Quorum
	founding, closed bool
	gap              uint64
	previous         *cluster.Record
	takeover         takeover
}

// claim tries to take the leader key. The record names no voter: from here
// on, only this node is sure to hold every commit, until standbys catch up.
func (n *Node) claim(list cluster.Quorum, why Decision) Decision {
	if n.store.write != nil {
		return why
	}
	last, data := n.memory.Record, &n.server.data
	record := &cluster.Record{
		Generation: n.nextGeneration(), SystemID: data.SystemID, Leader: n.self(),
		Branch: data.History.Tip(), Mode: n.store.settings.Mode, Members: n.members(),
		Kind: n.kind(), Failsafe: n.failsafeMembers(),
	}
	if n.store.settings.Remote.On && !n.server.mayBePrimary() {
		record.Kind, record.Leader.DataID, record.Failsafe = cluster.StandbyCluster, cluster.UnknownData, nil
	}
	record.Term = record.Generation
	if last != nil && !last.Mute() && !record.Mute() {
		record.Branch = last.Branch
	}
	if n.store.settings.Mode == cluster.SyncOff {
		list = cluster.Quorum{}
	} else if list.Acks == 0 && n.store.settings.Strict {
		list = cluster.Blocked
	}
	n.claimed = claim{list: list, founding: last == nil, closed: last != nil && last.Leader == n.self(),
		previous: last, takeover: n.beginTakeover()}
	n.claimed.gap = n.gapForConsumers(n.claimed.takeover)
	n.propose(cluster.Lead, n.store.lease.ID, record)
	return why
}

// landed takes in a write of ours that etcd has stored.
func (n *Node) landed(w *attempt) {
	if n.lead == nil {
		if w.Record.Term != w.Record.Generation {
			return // sent by a leadership that has ended since
		}
		n.beginLeading(w.Record, n.claimed.list)
		n.lead.founding, n.lead.gap = n.claimed.founding, n.claimed.gap
		n.lead.closed = n.claimed.closed
		n.lead.previous, n.lead.takeover = n.claimed.previous, n.claimed.takeover
		n.memory.Unborn, n.owesStart = false, false
	}
	l := n.lead
	l.record, l.settled, l.doubts, l.staleUntil = w.Record, true, nil, 0
	l.heldUntil = w.heldUntil()
}

func (n *Node) beginLeading(record *cluster.Record, list cluster.Quorum) {
	n.lead = &leadership{record: record, since: n.now, aliveAt: n.now}
	n.lead.list, n.lead.wasEmpty = list, list.Acks == 0
	// A server that is a primary already may enforce any list at all.
	n.lead.unchecked = n.server.mayBePrimary()
	// Clients are using a primary that is taken over from Patroni, and must not be sent away.
	n.lead.confirmed, n.lead.inherited = record.Kind == cluster.UnderPatroni, record.Kind == cluster.UnderPatroni
	n.parting = nil
	n.follower = followerState{}
	for _, p := range n.peers {
		p.standbyState = standbyState{listedAt: n.now, keptUpAt: n.now}
	}
}

// resumeLeading lets a restarted agent carry on with the primary that it finds.
func (n *Node) resumeLeading() Decision {
	record := n.memory.Record
	if n.store.view == nil || record == nil || record.Leader != n.self() || !n.server.mayBePrimary() ||
		n.server.job != nil || n.store.write != nil {
		return Decision{}
	}
	// Otherwise than in a pause, a primary that appears later was started by hand.
	if startedWithIt := n.server.startedAt == 0 && n.parting == nil && record.Release == nil; !startedWithIt && !n.paused() {
		return Decision{}
	}
	list := record.Quorum
	if list.Acks == 0 && n.store.settings.Strict && n.store.settings.Mode != cluster.SyncOff {
		list = cluster.Blocked
	}
	n.beginLeading(record, list)
	n.lead.closed = n.memory.Closed && record.Kind != cluster.UnderPatroni
	return n.leadIfLeader()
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
	case n.opts.PrePromote && !l.vetted:
		return n.run(PrePromote, busy("running pre_promote: I won the election for term %d", l.record.Term))
	}
	promoting := busy("promoting: I won the election for term %d", l.record.Term)
	if wait := n.rememberBefore(promoting); wait.made() {
		return wait
	}
	setup := n.primarySetup()
	setup.Closed = setup.Closed || l.gap > 0 // no commit may come before the gap
	return n.run(Promote{setup, l.gap}, promoting)
}

// headStart is how long work that can wait leaves a new primary to its first commits.
const headStart = 250 * time.Millisecond

// serve is the life of a primary. stored is what keepRecord has to say.
func (n *Node) serve(stored Decision) Decision {
	l, s := n.lead, &n.server
	// The checkpoint must not compete with the first commits, nor wait for ever on them.
	// After a switchover no rewind waits for it, so it lets the clients reconnect first.
	if !l.checkpointed && (l.confirmed && !l.takeover.Planned || !n.within(headStart, l.servingAt)) {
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

// keepRecord brings etcd in line with the leader, with quorum as its voters.
// It returns a decision only if that is worth telling.
func (n *Node) keepRecord(quorum cluster.Quorum) Decision {
	l, view := n.lead, n.store.view
	var why Decision
	switch {
	case n.etcdIsBehind() && n.store.write == nil:
		if !l.settled || n.now >= n.leadsUntil() || !n.promisedSinceRollback() {
			if member := n.unconfirmedRollback(); member != "" {
				return awaitingRollback(member)
			}
		}
		why, quorum = troubled("etcd has lost the cluster's state; writing it again"), cluster.Quorum{}
	case !l.settled:
		why = busy("resuming as the leader")
	}
	if n.store.write != nil {
		return why
	}

	want := *l.record
	want.Quorum, want.Release, want.Paused = quorum, nil, n.paused()
	want.Kind, want.Failsafe = n.kind(), n.failsafeMembers()
	if mode := n.store.settings.Mode; mode != cluster.SyncOff || quorum.Acks == 0 {
		want.Mode = mode
	}
	if l.servingTurn != 0 {
		want.Branch = n.server.data.History.Tip()
	}
	want.Hold = n.holdNeeded(&want)
	var lease cluster.LeaseID
	if want.Hold > 0 || want.Paused || quorum.Acks == 0 || want.Kind != cluster.Native {
		if lease = n.store.lease.ID; !n.hasLease() {
			return why
		}
	}
	urgent := why.made() || view.Version.Leader == 0 || view.Leader != n.opts.Name || view.LeaderLease != lease ||
		!quorum.Equal(l.record.Quorum) || want.Mode != l.record.Mode || want.Paused != l.record.Paused ||
		want.Kind != l.record.Kind || want.Hold != l.record.Hold || n.holdIsDue() || len(l.doubts) > 0 || n.someoneDetached()
	untidy := view.SyncEdited || view.SystemID != want.SystemID || view.Version.Config == 0 || view.Patroni.Led ||
		l.confirmed && want.Branch != l.record.Branch || n.membersChanged() || !slices.Equal(want.Failsafe, l.record.Failsafe)
	if urgent || untidy && n.etcdJustAnswered() {
		record := want
		record.Generation, record.Members = n.nextGeneration(), n.members()
		n.propose(cluster.Lead, lease, &record)
	}
	return why
}

// someoneDetached reports whether a member needs a later generation to follow again.
func (n *Node) someoneDetached() bool {
	return slices.ContainsFunc(n.peers, func(p *peer) bool {
		return p.report != nil && p.report.Detached && p.report.Generation == n.memory.Record.Generation
	})
}

// belongs reports whether a peer should be among the record's members.
func (n *Node) belongs(p *peer) bool {
	if _, present := n.store.view.Member(p.Name); present {
		p.presentAt = n.now
	} else if record := n.memory.Record; record != nil && !names(record.Members, p.Name) && p.recent(n) == nil && !n.listsAsVoter(p) {
		return false // once forgotten, it does not come back with a longer member_slots_ttl
	}
	return n.now.Sub(p.presentAt) <= max(n.store.settings.MemberSlotsTTL, n.timeout()) || n.listsAsVoter(p)
}

func (n *Node) listsAsVoter(p *peer) bool {
	return n.lead != nil && (n.lead.list.Lists(p.Name) || n.lead.record.Quorum.Lists(p.Name))
}

func (n *Node) members() []cluster.Address {
	members := []cluster.Address{{Name: n.opts.Name, APIURL: n.opts.APIURL}}
	for _, p := range n.peers {
		if n.belongs(p) {
			members = append(members, p.Address)
		}
	}
	slices.SortFunc(members, func(a, b cluster.Address) int { return cmp.Compare(a.Name, b.Name) })
	return members
}

func (n *Node) membersChanged() bool {
	recorded := n.memory.Record.Members
	return !slices.Contains(recorded, cluster.Address{Name: n.opts.Name, APIURL: n.opts.APIURL}) || slices.ContainsFunc(n.peers, func(p *peer) bool {
		if n.belongs(p) {
			return !slices.Contains(recorded, p.Address)
		}
		return names(recorded, p.Name)
	})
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

func (n *Node) hearAsLeader(p *peer, last *Report) {
	l, report := n.lead, p.report
	if promise := report.Promise; promise.Run == n.opts.Run && promise.Term == l.record.Term {
		if p.promiser != report.From {
			p.promiser, p.promisedUntil = report.From, 0
		}
		p.promisedUntil = max(p.promisedUntil, promise.Until)
	}
	if report.Following == l.record.Term && report.Replayed != 0 {
		p.needs = report.Replayed
		if report.Received > p.received {
			// A report answers a heartbeat with what the standby saw at the one before.
			p.received, l.aliveAt = report.Received, max(l.aliveAt, n.now.Add(-n.beat()))
		}
	}
	if last == nil || last.Stance != report.Stance {
		p.due = true
		n.probeNow()
	}
}

// heartbeat returns what to tell the standbys, or nil if this has not been a primary yet.
func (n *Node) heartbeat() *Heartbeat {
	l := n.lead
	if l == nil || l.servingTurn == 0 && !l.restarted {
		return nil
	}
	n.outbox.heartbeat = Heartbeat{
		SentAt: n.now, Asks: n.timeout(), Flushed: l.flushed,
		Notice: Notice{Term: l.record.Term, Writable: n.writable(), Checkpointed: l.checkpointed, Repairing: n.grantRepair()},
	}
	return &n.outbox.heartbeat
}

func (n *Node) writable() bool {
	l := n.lead
	return l != nil && l.confirmed && l.ending == nil && n.server.running && !n.server.setup.Closed
}
