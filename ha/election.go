package ha

import (
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A ballot is this node's part in the election under the remembered generation.
type ballot struct {
	vote   Vote
	castAt mono.Instant
	// ableAt is when the node first had votes enough to go on.
	ableAt  mono.Instant
	catchUp *catchUp
	// caughtUp says that it has tried once already.
	caughtUp bool
}

// A catchUp is streaming the last WAL from a member that is further.
type catchUp struct {
	from  pgstate.Upstream
	to    wal.LSN
	since mono.Instant
}

// vote returns what to report. It counts only once the disk knows of it.
func (n *Node) vote() Vote {
	if n.memory.durable.VotedUnder < n.memory.Record.Generation {
		return Vote{}
	}
	vote := n.ballot.vote
	vote.Stands = vote.cast() && n.server.running && n.exit == nil && n.hasLease() && !n.cannotLead() && !n.outsideFailsafe() &&
		(n.opts.Tags.FailoverPriority > 0 || n.memory.Record.Leader == n.self())
	return vote
}

// elect detaches, drains and votes, and then stands if it may.
func (n *Node) elect() Decision {
	record, s, b := n.memory.Record, &n.server, &n.ballot
	// From here on this node neither promises to the old leader nor streams from it.
	n.memory.VotedUnder, n.follower.heartbeat, n.follower.needsRepair = record.Generation, nil, false
	n.callForVotes()
	if n.store.write != nil && n.store.write.Kind == cluster.Lead {
		return n.campaigning()
	}
	if wait := n.freezePosition(); wait.made() {
		return wait
	}
	if n.onForeignTimeline() {
		return troubled("waiting for a leader: my data is not on timeline %d of %s, which led last",
			record.Branch.Timeline, record.Leader.Name).endedBy(acceptLossCommand)
	}
	if !b.vote.cast() {
		b.castAt = n.now
	}
	b.vote = Vote{End: s.data.End, Torn: s.data.Torn, Slots: n.logical.Report.Ready()}
	if !n.vote().cast() {
		return n.cannotSave().or(s.jobReason)
	}
	return n.stand()
}

// freezePosition returns no decision once PostgreSQL is a drained standby, whose WAL ends where its vote will say.
func (n *Node) freezePosition() Decision {
	s, b := &n.server, &n.ballot
	switch {
	case s.data.Condition != pgstate.Intact || n.memory.Unborn:
		wait := troubled("waiting for a leader: I have no usable data (%s led last)", n.memory.Record.Leader.Name)
		if !n.within(2*time.Second, s.describedAt) {
			return n.run(Inspect{}, wait) // its volume may have been mounted since
		}
		return wait
	case n.handsOff():
		return leftAsItIs
	case !s.running && n.before(n.abstainUntil):
		return busy("leaving the election to the standbys")
	case !s.running:
		return n.start(Start{Setup: n.detachedSetup()}, busy("starting PostgreSQL as a standby, to take part in the election"))
	case s.seen.State == pgstate.Starting && !s.has(n.detachedSetup()):
		return n.run(Configure{n.detachedSetup()}, busy("detaching: the cluster has no leader"))
	case s.seen.State == pgstate.Starting:
		return n.awaitAnswer()
	case b.catchUp != nil && s.seen.Replayed < b.catchUp.to && n.within(n.timeout(), max(b.catchUp.since, n.follower.lag.movedAt)):
		return n.streamTheRest()
	case !s.drained:
		b.catchUp = nil
		return n.drain(busy("detaching: the cluster has no leader, so my WAL position must stand still"))
	}
	return Decision{}
}

// onForeignTimeline reports whether the node's position says nothing of the last leader's commits.
func (n *Node) onForeignTimeline() bool {
	record, data := n.memory.Record, &n.server.data
	branch := data.History.Find(data.End.Timeline)
	// A later timeline may be the leader's, not yet recorded, unless it came from the archive.
	fromArchive := n.opts.Tags.NoStream || n.opts.RestoresAlone && len(n.memory.Lineage) == 0
	return !onLeadersTimeline(branch, record) && record.Leader != n.self() && !n.forced() &&
		(record.Mode != cluster.SyncOff || branch.Timeline <= record.Branch.Timeline || fromArchive)
}

// ballotOf returns a peer's report if it holds a vote under the remembered generation.
func (n *Node) ballotOf(p *peer) *Report {
	if p == nil || p.report == nil || p.report.Generation != n.memory.Record.Generation || !p.report.Vote.cast() {
		return nil
	}
	return p.report
}
