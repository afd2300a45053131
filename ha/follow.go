package ha

import (
	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// followerState is what a standby knows of the leader, and of how well it follows.
type followerState struct {
	promisedUntil mono.Instant
	promise       Promise
	// heartbeat is the leader's last, and history the leader's; both of the remembered term.
	heartbeat *Report
	heardAt   mono.Instant
	history   wal.History
	// promotedAt is when the leader was first heard, if it took no writes yet.
	promotedAt mono.Instant
	// following is the term whose history the data was last found to fit, at fittedAt.
	following uint64
	fittedAt  mono.Instant
	lag       lagMeter

	// realignments counts trims and rewinds since the data last fitted.
	realignments int
	cannotRewind error
	// clonedFrom is the lineage of a clone that has yet to be inspected.
	clonedFrom wal.History
	repairState
	reinit *reinitOrder
	// A standby that fails as a source is shunned until shunUntil, and until it has moved on from shunnedAt.
	shunUntil mono.Instant
	shunnedAt wal.LSN
	// serving says that the leader took writes when last heard, and servedUntil when it last did.
	serving     bool
	servedUntil mono.Instant
	// leaderlessAt is when the leader key was found gone; zero while it is there.
	leaderlessAt mono.Instant
	// failsafeUntil is how long a Patroni leader has been promised.
	failsafeUntil mono.Instant
}

func (f *followerState) noteService(serving bool, now mono.Instant) {
	if serving || f.serving {
		f.servedUntil = now
	}
	f.serving = serving
}

func (f *followerState) forgetLeader() {
	f.heartbeat, f.history, f.promise = nil, nil, Promise{}
	f.realignments, f.cannotRewind, f.repairState, f.reinit = 0, nil, repairState{}, nil
	f.lag = lagMeter{replayed: f.lag.replayed, movedAt: f.lag.movedAt}
}

// detachedSetup is that of a standby with no upstream. Its standby list is
// never empty, so that after a promotion commits wait from the very first.
func (n *Node) detachedSetup() pgstate.Setup {
	return pgstate.Setup{
		Role:           n.standbyRole(),
		LocalRevision:  n.opts.Revision,
		StandbyList:    cluster.Placeholder,
		KeepsSlots:     n.logical.Keeps,
		Closed:         n.memory.Record.Leader == n.self(),
		ConfigRevision: n.store.view.Version.Config,
	}
}

func (n *Node) attachedSetup() pgstate.Setup {
	f, setup := &n.follower, n.detachedSetup()
	setup.Upstream = n.upstream()
	setup.Awaited = f.heartbeat.Heartbeat.Awaited && setup.Upstream.ConnURL != "" && n.triesWithoutArchive(f.fittedAt)
	if !setup.Awaited {
		setup.Timeline = f.history.Tip().Timeline
	}
	setup.SyncsSlots = n.syncsSlots(setup.Upstream)
	return setup
}

// triesWithoutArchive holds for a while, since a hung archive would keep a standby from streaming.
// One that takes longer may need the archive after all.
func (n *Node) triesWithoutArchive(since mono.Instant) bool { return n.within(n.timeout()/2, since) }

// follow is the life of a standby: fit the data to the leader's history, attach, and keep up.
func (n *Node) follow() Decision {
	f, s, record := &n.follower, &n.server, n.memory.Record
	switch {
	case n.handsOff() && (s.running || f.reinit == nil):
		return leftAsItIs
	case f.heartbeat == nil && record.Mute():
		return n.awaitMuteLeader()
	case f.heartbeat == nil || f.history == nil:
		if attaching := n.attachEarly(); attaching.made() {
			return attaching
		}
		if n.within(n.timeout(), max(n.store.knownAt, f.heardAt)) {
			return busy("waiting to hear from %s, the leader", record.Leader.Name)
		}
		return troubled("waiting for %s: it holds the leader key, but I do not hear from its agent", record.Leader.Name)
	}
	if f.reinit != nil {
		return n.reinitialize()
	}
	n.watchCascade()
	if repair := n.repairIfStuck(); repair.made() {
		return repair
	}
	if !s.running {
		return n.rejoin()
	}
	if f.following != record.Term {
		if wait := n.checkFit(); wait.made() {
			return wait
		}
	}
	if attaching := n.attach(); attaching.made() {
		return attaching
	}
	return n.keepFollowing()
}

func (n *Node) attach() Decision {
	s, setup := &n.server, n.attachedSetup()
	if s.has(setup) {
		return Decision{}
	}
	why := busy("following %s", setup.Upstream.Name)
	if s.seen.Streaming && s.setup.Upstream == setup.Upstream {
		why = steady("streaming from %s", setup.Upstream.Name) // only parameters change
	}
	if wait := n.rememberBefore(why); wait.made() {
		return wait
	}
	if s.seen.State != pgstate.Standby && s.seen.State != pgstate.Starting {
		return Decision{}
	}
	return n.run(Configure{setup}, why)
}

// startWithoutTheLeader starts a standby that cannot hear the leader, so that
// it serves reads and is ready to vote. Data of another timeline may have
// diverged, and stays down.
func (n *Node) startWithoutTheLeader() Decision {
	s, record := &n.server, n.memory.Record
	if s.running || n.leftAlone() || n.follower.heartbeat != nil || n.store.view.Version.Leader == 0 ||
		record.Leader == n.self() || !s.data.Standby || s.data.Restoring || !onLeadersTimeline(s.data.History.Tip(), record) ||
		n.within(n.timeout(), max(n.store.knownAt, n.follower.heardAt)) {
		return Decision{}
	}
	return n.start(Start{Setup: n.detachedSetup()}, busy("starting PostgreSQL as a standby, though I do not hear from %s", record.Leader.Name))
}

// onLeadersTimeline goes by numbers where the record may lag behind the leader.
func onLeadersTimeline(branch wal.Branch, record *cluster.Record) bool {
	return branch.Same(record.Branch) || record.Mute() && branch.Timeline >= record.Branch.Timeline
}

// drain stops a standby's intake of WAL. A server that never gets there is restarted.
func (n *Node) drain(why Decision) Decision {
	s := &n.server
	if _, draining := s.job.(Drain); draining && !n.paused() &&
		!n.within(3*n.store.settings.StandbyStallTimeout, max(s.jobAt, n.follower.lag.movedAt)) {
		return n.run(Stop{}, troubled("restarting PostgreSQL: its replay has stood still since it was detached"))
	}
	return n.run(Drain{n.detachedSetup()}, why)
}

func (n *Node) restartHungStandby() Decision {
	s := &n.server
	switch {
	case !s.running || n.paused():
		return Decision{}
	case s.seen.Outgrown:
		return n.run(Stop{handoverGrace}, busy("restarting PostgreSQL: the primary has raised a limit that a standby must match"))
	case n.within(n.store.settings.StandbyStallTimeout, s.answeredAt):
		return Decision{}
	}
	return n.run(Stop{}, troubled("restarting PostgreSQL: it has not answered for standby_stall_timeout"))
}

func (n *Node) keepFollowing() Decision {
	f, s, upstream := &n.follower, &n.server, n.upstream()
	leader := upstream.Name
	switch {
	case s.seen.State == pgstate.Silent && n.within(n.timeout(), s.answeredAt):
	case s.seen.State != pgstate.Standby:
		return n.awaitAnswer()
	case f.stuck:
		return troubled("stuck: %s is ahead, and my replay stands still at %s; see PostgreSQL's log", leader, f.stuckAt).endedBy(reinitCommand)
	case upstream.ConnURL == "" && !s.data.HasOld:
		return steady("replaying the WAL of %s from the archive", leader)
	case !s.seen.Streaming && upstream.ConnURL != "":
		n.hurry()
		if n.within(n.timeout(), s.changed.at) {
			return busy("following %s", leader)
		}
		return troubled("following %s, but not streaming; see PostgreSQL's log", leader)
	case s.data.HasOld && (f.lag.behind == 0 || upstream.ConnURL == "") && !n.paused():
		return n.run(DiscardOld{}, busy("deleting the data that the clone replaced: the new copy streams"))
	}
	if !n.within(n.timeout(), f.heardAt) {
		return troubled("streaming from %s, but I do not hear from the leader's agent", leader)
	}
	return steady("streaming from %s", leader)
}
