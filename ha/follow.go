package ha

import (
	"errors"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
	"github.com/pgbaton/pgbaton/rewind"
)

// followerState is what a standby knows of the leader, and of how well it follows.
type followerState struct {
	promisedUntil mono.Instant
	promise       Promise
	// heartbeat is the leader's last, and history the leader's; both of the remembered term.
	heartbeat *Report
	heardAt   mono.Instant
	history   wal.History
	// following is the term whose history the data was last found to fit.
	following uint64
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

func (n *Node) hearHeartbeat(report *Report) {
	f, m, heartbeat := &n.follower, &n.memory, report.Heartbeat
	record := m.Record
	if record == nil || record.Release != nil || record.Mute() || report.From != record.Leader || report.Generation < record.Term ||
		report.Generation > record.Generation || report.Generation <= m.VotedUnder ||
		heartbeat.Asks <= 0 || heartbeat.Asks > cluster.LongestFailoverTimeout {
		return
	}
	f.heartbeat, f.heardAt = report, n.now
	f.noteService(heartbeat.Writable, n.now)
	if len(heartbeat.History) > 0 {
		f.history = heartbeat.History
	}
	if f.lag.leaderAt(heartbeat.Flushed, n.now) {
		n.server.probedAt = 0
	}

	// A restarted agent waits out the longest promise on its disk, so none may be longer.
	until := n.now.Add(heartbeat.Asks)
	if heartbeat.Asks > m.LongestPromise || until >= f.promisedUntil {
		m.LongestPromise = heartbeat.Asks
	}
	f.promisedUntil = max(f.promisedUntil, until)
	if m.durable.LongestPromise >= heartbeat.Asks && (m.saving == nil || m.saving.LongestPromise >= heartbeat.Asks) {
		f.promise = Promise{Run: report.Run, Term: record.Term, Until: heartbeat.SentAt.Add(withMargin(heartbeat.Asks))}
	}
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
	setup := n.detachedSetup()
	setup.Upstream, setup.Awaited = n.upstream(), n.follower.heartbeat.Heartbeat.Awaited
	setup.SyncsSlots = n.syncsSlots(setup.Upstream)
	return setup
}

func (n *Node) rewindSource() rewind.Source {
	f := &n.follower
	return rewind.Source{SystemID: n.memory.Record.SystemID, History: f.history, Checkpointed: f.heartbeat.Heartbeat.Checkpointed}
}

// follow is the life of a standby: fit the data to the leader's history, attach, and keep up.
func (n *Node) follow() Decision {
	f, s, record := &n.follower, &n.server, n.memory.Record
	switch {
	case n.paused() && s.mayBePrimary() || n.leftAlone() && !s.running && f.reinit == nil:
		return steady("the cluster is paused, so PostgreSQL is left as it is").endedBy(resumeCommand)
	case f.heartbeat == nil && record.Mute():
		return n.awaitMuteLeader()
	case f.heartbeat == nil || f.history == nil:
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
	if setup := n.attachedSetup(); !s.has(setup) {
		attach := busy("following %s", setup.Upstream.Name)
		if s.seen.Streaming && s.setup.Upstream == setup.Upstream {
			attach = steady("streaming from %s", setup.Upstream.Name) // only parameters change
		}
		if wait := n.rememberBefore(attach); wait.made() {
			return wait
		}
		if s.seen.State == pgstate.Standby || s.seen.State == pgstate.Starting {
			return n.run(Configure{setup}, attach)
		}
	}
	return n.keepFollowing()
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

// checkFit judges a running standby. It may not attach before: WAL that it
// holds past the fork would pass for an acknowledgement of the leader's.
func (n *Node) checkFit() Decision {
	f, s, leader := &n.follower, &n.server, n.follower.heartbeat.From.Name
	stop := func(reason string) Decision {
		if f.following = 0; n.paused() {
			return troubled("I cannot follow %s (%s), and the cluster is paused", leader, reason).endedBy(resumeCommand)
		}
		return n.run(Stop{handoverGrace}, busy("stopping PostgreSQL to fit it to %s: %s", leader, reason))
	}
	// Detaching cancels queries and ends a delay in replay. For a server that is
	// taken over as it runs, a verdict could not say more than its stream does.
	if n.streamsFromMuteLeader() || len(n.memory.Lineage) == 0 && n.streamsOn(f.history.Tip()) {
		n.fits()
		return Decision{}
	}
	// Only an earlier verdict spares it this one: a standby past the fork can fetch the history file too.
	if !n.memory.Lineage.Tip().Same(f.history.Tip()) {
		if s.seen.State == pgstate.Starting {
			return stop("it is still recovering, so the end of its WAL cannot be seen")
		}
		if !s.drained {
			return n.drain(busy("detaching, to see whether my WAL fits the history of %s", leader))
		}
		if verdict := n.judge(); verdict.Way != rewind.Follow {
			f.needsRepair = true
			return stop(verdict.Reason)
		}
	}
	n.fits()
	return Decision{}
}

func (n *Node) fits() {
	f := &n.follower
	f.following, n.memory.Lineage = n.term(), f.history
	f.realignments, f.cannotRewind = 0, nil
	f.needsRepair = f.needsRepair && f.stuck
}

func (n *Node) judge() rewind.Verdict {
	data := n.server.data
	if n.memory.Unborn {
		return rewind.Verdict{Way: rewind.Clone, Reason: "another member created the cluster first"}
	}
	return rewind.Judge(data, n.rewindSource(), n.store.settings.UseRewind)
}

// mostRealignments is how often trimming or rewinding is tried before cloning.
const mostRealignments = 5

// rejoin brings a stopped server back by the cheapest safe way.
func (n *Node) rejoin() Decision {
	f := &n.follower
	leader := f.heartbeat.From.Name
	if heartbeat := f.heartbeat.Heartbeat; !heartbeat.Writable && !heartbeat.Awaited && n.within(headStart, n.store.knownAt) {
		return busy("waiting for %s to take writes before I add to its load", leader)
	}
	verdict := n.judge()
	if verdict.Way == rewind.Follow {
		n.fits()
		return n.start(Start{Setup: n.attachedSetup()}, busy("starting PostgreSQL as a standby of %s", leader))
	}
	f.following, f.needsRepair = 0, true
	switch {
	case verdict.Way == rewind.Wait:
		return busy("waiting to rejoin %s: %s", leader, verdict.Reason)
	case n.countsAsVoter():
		return busy("waiting to be dropped from the voters before my data is changed: %s", verdict.Reason)
	case !n.within(n.timeout(), f.heardAt):
		return troubled("waiting for %s: I need it to rejoin, but do not hear from its agent", leader)
	case verdict.Way == rewind.Clone:
		return n.clone(verdict.Reason, n.server.data.Condition == pgstate.Broken)
	case f.cannotRewind != nil:
		return n.clone(f.cannotRewind.Error(), true)
	case f.realignments >= mostRealignments:
		return n.clone("my data still does not fit after several attempts", true)
	case verdict.Way == rewind.Trim:
		return n.run(Trim{verdict.Fork, f.history}, busy("trimming my WAL to follow %s: %s", leader, verdict.Reason))
	}
	return n.run(Rewind{n.leaderServer(), n.rewindSource(), verdict.Fork}, busy("rewinding to follow %s: %s", leader, verdict.Reason))
}

// countsAsVoter is true even under other data: PostgreSQL counts acknowledgements by name.
func (n *Node) countsAsVoter() bool {
	record := n.memory.Record
	// Patroni in strict mode never drops its last standby.
	return record.Quorum.Lists(n.opts.Name) && (record.Kind != cluster.UnderPatroni || !n.store.settings.Strict)
}

func (n *Node) clone(reason string, afterFailedRewind bool) Decision {
	from := n.cloneSource()
	if from.Slot != "" && !n.follower.heartbeat.Heartbeat.HasSlot && n.server.job == nil {
		return busy("waiting for %s to make my replication slot", from.Name)
	}
	n.follower.cloning = n.follower.history
	job := Clone{From: from, AfterFailedRewind: afterFailedRewind, Ordered: n.follower.reinit != nil}
	return n.run(job, busy("cloning %s: %s", from.Name, reason))
}

// finishRepair lets work on the data directory run to its end, unless its source has gone.
func (n *Node) finishRepair() Decision {
	s := &n.server
	if s.job == nil || !rewritesData(s.job) {
		return Decision{}
	}
	if order := n.follower.reinit; order != nil && order.cancels == s.jobID {
		return n.run(Stop{}, busy("giving up the copy, to begin again"))
	}
	if clone, cloning := s.job.(Clone); cloning && (clone.From.ConnURL == "" || clone.From.Remote) {
		return s.jobReason // it needs no leader
	}
	if n.term() != s.jobTerm || n.memory.Record.Release != nil || n.store.view.Version.Leader == 0 && !n.before(n.boundUntil()) {
		return n.run(Stop{}, troubled("giving up the copy: its source no longer leads"))
	}
	return s.jobReason
}

func (n *Node) repairEnded(job Job, err error) {
	f := &n.follower
	switch job.(type) {
	case Clone:
		if err == nil {
			f.clonedFrom, n.server.exits, n.server.crashes = f.cloning, retry{}, 0
		}
		if err == nil || n.server.retry.failures >= mostRemedyFailures {
			f.reinit = nil
		}
	case Rewind, Trim:
		// A failure that may pass, such as a full disk or a cut link, gets minutes before it costs a clone.
		if err == nil || n.server.retry.failures > mostRealignments {
			f.realignments++
		}
		if errors.Is(err, rewind.ErrCannotRewind) {
			f.cannotRewind = err
		}
	}
	f.stepDone = err == nil || n.server.retry.failures >= mostRemedyFailures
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
