package ha

import (
	"errors"
	"slices"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
	"github.com/pgbaton/pgbaton/rewind"
)

// These rules fit a member's data to the leader's history before it attaches.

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
	if !n.judgedBy(f.history) {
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
	f.following, f.fittedAt = n.term(), n.now
	n.memory.Lineage, n.memory.ForetoldIn = f.history, 0
	f.realignments, f.cannotRewind = 0, nil
	f.needsRepair = f.needsRepair && f.stuck
}

// forgetFit comes before WAL from anyone but the leader, which may run past a fork that the data has yet to take.
func (n *Node) forgetFit() {
	m := &n.memory
	n.follower.following = 0
	if at := slices.IndexFunc(m.Lineage, func(b wal.Branch) bool { return b.Timeline > n.ballot.vote.End.Timeline }); at > 0 {
		m.Lineage, m.ForetoldIn = m.Lineage[:at:at], 0
	}
}

func (n *Node) judge() rewind.Verdict {
	data := n.server.data
	if n.memory.Unborn {
		return rewind.Verdict{Way: rewind.Clone, Reason: "another member created the cluster first"}
	}
	return rewind.Judge(data, n.rewindSource(), n.store.settings.UseRewind)
}

func (n *Node) rewindSource() rewind.Source {
	f := &n.follower
	return rewind.Source{SystemID: n.memory.Record.SystemID, History: f.history, Checkpointed: f.heartbeat.Heartbeat.Checkpointed}
}

// mostRealignments is how often trimming or rewinding is tried before cloning.
const mostRealignments = 5

// rejoin brings a stopped server back by the cheapest safe way.
func (n *Node) rejoin() Decision {
	f := &n.follower
	leader := f.heartbeat.From.Name
	if !f.heartbeat.Heartbeat.Awaited && n.server.data.Condition == pgstate.Intact && n.within(headStart, f.promotedAt) {
		return busy("waiting for clients to reach %s before I add to its load", leader)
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
		return awaitingDrop(verdict.Reason)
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

func awaitingDrop(cause string) Decision {
	return busy("waiting to be dropped from the voters before my data is changed: %s", cause)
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
	if !rewritesData(s.job) {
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
