package ha

import (
	"cmp"
	"slices"
	"strings"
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

// boundUntil is until when the leader may count on this node to stay out of elections.
func (n *Node) boundUntil() mono.Instant {
	record := n.memory.Record
	if record.Release != nil {
		return 0
	}
	return max(n.follower.promisedUntil, n.store.knownAt.Add(record.Hold))
}

func (n *Node) lostTheLeader() bool {
	return n.store.view != nil && n.store.view.LeaderLease == 0 && !n.before(n.boundUntil())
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

func (n *Node) electIfLeaderless() Decision {
	view, record, f := n.store.view, n.memory.Record, &n.follower
	if f.leaderlessAt = cmp.Or(f.leaderlessAt, n.now); view.Version.Leader != 0 {
		f.leaderlessAt = 0
	}
	switch {
	case n.before(n.boundUntil()) && f.heartbeat != nil:
		return Decision{}
	case n.etcdWasRolledBack() && n.forced() && !n.before(n.boundUntil()):
		return n.elect()
	case n.etcdWasRolledBack() && view.Record == nil && view.Version.Record != 0:
		return troubled("waiting for %s to rewrite the record in etcd, which I cannot read; if a newer release wrote it, upgrade this node",
			record.Leader.Name)
	case n.etcdWasRolledBack():
		return troubled("waiting for %s: etcd has lost the cluster's state, and only the last leader can restore it "+
			"(to start a new cluster instead, delete %s on every member)", record.Leader.Name, n.opts.StateDir).endedBy(acceptLossCommand)
	case n.etcdIsBehind():
		return Decision{}
	case view.Leader == n.opts.Name && record.KeepsKey():
		if n.leftAlone() || !n.within(record.Release.Patience, n.store.knownAt) {
			n.depose()
			return troubled("giving up the leader key: PostgreSQL is not back")
		}
	case view.Version.Leader != 0:
		return n.deposeIfLost()
	case n.paused() && n.successor() == "" && !n.owesStart:
		return steady("the cluster has no leader, and is paused").endedBy(resumeCommand)
	case record.Paused && !n.forced():
		return troubled("waiting for %s: it led while the cluster was paused, and may be running still",
			record.Leader.Name).endedBy(acceptLossCommand)
	case n.before(n.boundUntil()) || n.boundByFailsafe():
		return busy("the leader key is gone; waiting until %s can no longer be writing", record.Leader.Name)
	case record.Release == nil && n.server.seen.Streaming && n.within(n.store.settings.PrimaryRaceBackoff, f.leaderlessAt) &&
		n.within(n.timeout(), f.lag.movedAt):
		return busy("the leader key is gone, but WAL still arrives; waiting for up to primary_race_backoff")
	}
	return n.elect()
}

// successor returns the member that an operator has chosen to lead next, if any.
func (n *Node) successor() string {
	record, handover := n.memory.Record, &n.store.view.Handover
	switch release := record.Release; {
	// Patroni leaves a scheduled request as it is when carrying it out.
	case handover.Candidate != "" && (handover.At.IsZero() || record.Kind == cluster.UnderPatroni && !n.paused()):
		return handover.Candidate
	case release != nil && release.Ordered && n.within(answerWait, n.store.knownAt):
		return release.Successor
	}
	return ""
}

// deposeIfLost deletes an armed leader key once an election could succeed.
func (n *Node) deposeIfLost() Decision {
	record := n.memory.Record
	if n.paused() && n.successor() == "" || record.Paused || !n.lostTheLeader() {
		return Decision{}
	}
	if n.forced() && !n.failover.keyWasGone {
		n.depose()
		return troubled("deposing %s: an operator has forced a failover", record.Leader.Name)
	}
	var unsure []string
	for _, voter := range record.Quorum.Voters {
		report := n.peer(voter.Name).recent(n)
		if voter != n.self() && (report == nil || !report.Lost || report.From != voter || report.Generation != record.Generation) {
			unsure = append(unsure, voter.Name)
		}
	}
	if len(record.Quorum.Voters)-len(unsure) < record.Quorum.Electors() && record.Quorum.Acks > 0 {
		if n.follower.heartbeat == nil && n.within(n.timeout(), n.startedAt) {
			return Decision{}
		}
		return troubled("waiting for %s: %s is silent, but too few voters have lost it to hold an election",
			strings.Join(unsure, ", "), record.Leader.Name).endedBy(acceptLossCommand)
	}
	if record.Quorum.Acks == 0 && n.within(n.store.settings.TTL, n.store.knownAt) {
		return Decision{}
	}
	n.depose()
	return troubled("deposing %s: an election quorum has not heard from it for failover_timeout", record.Leader.Name)
}

func (n *Node) depose() {
	if n.store.write == nil && !n.before(n.store.writeRetry.at) {
		n.propose(cluster.Depose, 0, nil)
	}
}

// elect detaches, drains and votes, and then stands if it may.
func (n *Node) elect() Decision {
	record, s, b := n.memory.Record, &n.server, &n.ballot
	// From here on this node neither promises to the old leader nor streams from it.
	n.memory.VotedUnder, n.follower.heartbeat, n.follower.needsRepair = record.Generation, nil, false
	n.callForVotes()
	switch {
	case n.store.write != nil && n.store.write.Kind == cluster.Lead:
		return n.campaigning()
	case s.data.Condition != pgstate.Intact || n.memory.Unborn:
		wait := troubled("waiting for a leader: I have no usable data (%s led last)", record.Leader.Name)
		if !n.within(2*time.Second, s.describedAt) {
			return n.run(Inspect{}, wait) // its volume may have been mounted since
		}
		return wait
	case n.leftAlone() && !s.running || n.paused() && s.mayBePrimary():
		return steady("the cluster is paused, so PostgreSQL is left as it is").endedBy(resumeCommand)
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
	// A later timeline may be the leader's, not yet recorded, unless it came from the archive.
	fromArchive := n.opts.Tags.NoStream || n.opts.RestoresAlone && len(n.memory.Lineage) == 0
	if branch := s.data.History.Find(s.data.End.Timeline); !onLeadersTimeline(branch, record) && record.Leader != n.self() && !n.forced() &&
		(record.Mode != cluster.SyncOff || branch.Timeline <= record.Branch.Timeline || fromArchive) {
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

func (n *Node) streamTheRest() Decision {
	from := n.ballot.catchUp.from
	why := busy("streaming the last WAL from %s before standing", from.Name)
	setup := n.detachedSetup()
	setup.Upstream = from
	if !n.server.has(setup) {
		return n.run(Configure{setup}, why)
	}
	n.hurry()
	return why
}

// ballotOf returns a peer's report if it holds a vote under the remembered generation.
func (n *Node) ballotOf(p *peer) *Report {
	if p == nil || p.report == nil || p.report.Generation != n.memory.Record.Generation || !p.report.Vote.cast() {
		return nil
	}
	return p.report
}

// safeFrom returns the least position that is sure to include every
// acknowledged commit, or else the members whose votes are missing.
func (n *Node) safeFrom() (position wal.Position, missing []string) {
	record := n.memory.Record
	switch {
	case record.Leader == n.self() || record.Mode == cluster.SyncOff:
		return wal.Position{}, nil
	case record.Quorum.Acks == 0:
		return wal.Position{}, []string{record.Leader.Name}
	}
	var ends []wal.Position
	for _, voter := range record.Quorum.Voters {
		if voter == n.self() {
			ends = append(ends, n.ballot.vote.End)
		} else if report := n.ballotOf(n.peer(voter.Name)); report != nil && report.From == voter {
			ends = append(ends, report.Vote.End)
		} else {
			missing = append(missing, voter.Name)
		}
	}
	if len(ends) < record.Quorum.Electors() {
		return wal.Position{}, append(missing, record.Leader.Name)
	}
	slices.SortFunc(ends, wal.Position.Compare)
	return ends[record.Quorum.Electors()-1], nil
}

func (n *Node) stand() Decision {
	record, b := n.memory.Record, &n.ballot
	safe, missing := n.safeFrom()
	if n.forced() && (missing != nil || n.etcdIsBehind() || record.OnLease() && record.Release == nil) {
		if wait := n.makeSureOfTheLoss(); wait.made() {
			return wait
		}
	} else if missing != nil {
		wait := troubled("waiting for %s: no reachable node can be shown to hold every acknowledged commit",
			strings.Join(missing, " or ")).endedBy(acceptLossCommand)
		if n.within(n.beat(), b.castAt) {
			wait = busy("voted; collecting the other votes")
		}
		return wait
	}
	if !n.vote().Stands {
		return busy("voted; I do not stand")
	}
	if n.paused() && n.successor() != n.opts.Name && (n.switchover == nil && n.restart == nil || record.Leader != n.self()) {
		return busy("voted; the cluster is paused, and I have not been asked to stand").endedBy(resumeCommand)
	}
	if wait := n.awaitPatroni(); wait.made() {
		return wait
	}
	if b.ableAt == 0 {
		b.ableAt = n.now
	}
	if wait := n.giveWay(); wait.made() {
		return wait
	}

	behind := b.vote.End.Compare(safe) < 0
	if further := n.furthest(); further != nil && (behind && !n.forced() || !b.caughtUp) {
		b.caughtUp = true
		b.catchUp = &catchUp{pgstate.Upstream{Name: further.From.Name, ConnURL: further.ConnURL}, further.Vote.End.LSN, n.now}
		return n.streamTheRest()
	}
	if behind && !n.forced() {
		return troubled("waiting for a voter with WAL up to %s: it has voted, and gone silent since", safe).endedBy(acceptLossCommand)
	}
	if record.Mode == cluster.SyncOff && record.Leader != n.self() && !n.forced() && !n.store.settings.Remote.On && !n.relayedLast() {
		if lost, limit := n.knownLoss(); lost > limit {
			return troubled("waiting for %s: promoting me would lose %d bytes of WAL, and the limit is %d",
				record.Leader.Name, lost, limit).endedBy(acceptLossCommand)
		}
	}
	return n.claim(n.firstVoters(), n.campaigning())
}

// claiming reports whether a write that could make this node the leader may be on its way.
func (n *Node) claiming() bool { return n.store.write != nil && n.ballot.vote.cast() }

func (n *Node) campaigning() Decision {
	switch record := n.memory.Record; {
	case n.forced():
		return troubled("campaigning at %s: an operator has accepted the loss of whatever I lack", n.ballot.vote.End)
	case record.Leader == n.self():
		return busy("campaigning: I led last, so I hold every commit")
	case record.Mode == cluster.SyncOff:
		return busy("campaigning: no reachable standby is past my %s", n.ballot.vote.End)
	}
	return busy("campaigning: an election quorum has detached, and my %s includes all that it acknowledged", n.ballot.vote.End)
}

// giveWay lets a better candidate go first. Each wait is bounded, since that
// candidate may be unable to reach etcd; the compare-and-swap keeps it safe.
func (n *Node) giveWay() Decision {
	record, b := n.memory.Record, &n.ballot
	chosen := n.successor()
	if release := record.Release; chosen == n.opts.Name || chosen == "" && release != nil && release.Successor == n.opts.Name {
		return Decision{}
	} else if _, live := n.store.view.Member(chosen); live && n.within(2*n.timeout(), b.ableAt) {
		return busy("waiting for %s, the chosen successor", chosen)
	} else if release != nil && release.Successor != "" && n.within(release.Patience, n.store.knownAt) {
		report := n.peer(release.Successor).recent(n)
		coming := report != nil && !report.Leaving && (report.From.Name != record.Leader.Name || report.From == record.Leader || record.Mute())
		if coming || n.within(n.timeout(), n.store.knownAt) {
			return busy("waiting for %s, the chosen successor", release.Successor)
		}
	}
	if record.Leader == n.self() {
		return Decision{}
	}
	var best *Report
	ahead := 0
	for _, p := range n.peers {
		report := n.ballotOf(p)
		if report == nil && p.Name != record.Leader.Name && n.within(n.patienceWith(p), b.ableAt) {
			return busy("voted; collecting the other votes")
		}
		if report != nil && report.Vote.Stands && p.recent(n) != nil && n.outranks(report) {
			if ahead++; best == nil || report.Vote.End.Compare(best.Vote.End) > 0 {
				best = report
			}
		}
	}
	if best != nil && n.within(time.Duration(ahead)*n.timeout(), b.ableAt) {
		return busy("voted; %s outranks me", best.From.Name)
	}
	return Decision{}
}

// patienceWith is how long to wait for a vote that safety does not need.
func (n *Node) patienceWith(p *peer) time.Duration {
	report := p.recent(n)
	_, present := n.store.view.Member(p.Name)
	switch async := n.memory.Record.Mode == cluster.SyncOff; {
	case report != nil && (report.Unfit || report.Leaving || report.Following != n.term()):
		return 0
	case report != nil && async:
		return n.store.settings.TTL // it may be draining commits that nobody else has
	case present && async:
		return n.timeout()
	case report != nil && (report.Tags.FailoverPriority > n.opts.Tags.FailoverPriority || n.slotsOn(p.Name).Ready() > n.ballot.vote.Slots):
		return n.beat()
	}
	return 0
}

// outranks puts voters first, and logical slots before WAL: one that is behind
// streams the rest before it stands, but a slot cannot be fetched.
func (n *Node) outranks(report *Report) bool {
	if quorum := &n.memory.Record.Quorum; quorum.Has(report.From) != quorum.Has(n.self()) {
		return quorum.Has(report.From)
	}
	return cmp.Or(
		cmp.Compare(report.Vote.Slots, n.ballot.vote.Slots),
		report.Vote.End.Compare(n.ballot.vote.End),
		cmp.Compare(report.Tags.FailoverPriority, n.opts.Tags.FailoverPriority),
		cmp.Compare(n.opts.Name, report.From.Name),
	) > 0
}

// furthest returns the live member with the most WAL past ours on our timeline, or nil.
func (n *Node) furthest() *Report {
	var furthest *Report
	end := n.ballot.vote.End
	for _, p := range n.peers {
		if report := n.ballotOf(p); report != nil && p.recent(n) != nil && !report.Unfit &&
			report.Vote.End.Timeline == end.Timeline && report.Vote.End.LSN > end.LSN {
			furthest, end = report, report.Vote.End
		}
	}
	return furthest
}

// knownLoss returns how much WAL an asynchronous failover to this node is known to lose, and may.
func (n *Node) knownLoss() (lost, limit uint64) {
	mine := n.ballot.vote.End.LSN
	release := n.memory.Record.Release
	if release.AwaitsEnd() {
		return mine.Behind(release.End), 0
	}
	known := max(n.store.view.Optime, n.follower.lag.leader)
	if release != nil {
		known = max(known, release.End)
	}
	for _, p := range n.peers {
		if report := n.ballotOf(p); report != nil {
			known = max(known, report.LeaderFlushed)
		}
	}
	return mine.Behind(known), n.store.settings.MaximumLagOnFailover
}

// firstVoters picks the standbys that the new primary's first commits wait
// for. Each attaches only after checking its data against the new timeline.
func (n *Node) firstVoters() cluster.Quorum {
	record, end := n.memory.Record, n.ballot.vote.End
	var fit []cluster.Voter
	var formerLeader *Report
	for _, p := range n.peers {
		report := p.recent(n)
		switch {
		case report == nil || report.Leaving || report.Cascades || report.Tags.SyncPriority <= 0:
		case report.From == record.Leader && record.Release != nil && record.Release.Successor == n.opts.Name && !report.Vote.cast():
			formerLeader = report // its first report since the release may still be on its way
		case report.Generation != record.Generation:
		case report.Vote.cast():
			if report.Vote.End.Compare(end) <= 0 && !report.Vote.Torn && !report.Unfit {
				fit = append(fit, report.From)
			}
		case record.Quorum.Has(report.From) && !report.Unfit:
			fit = append(fit, report.From)
		}
	}
	if fit == nil && formerLeader != nil {
		fit = append(fit, formerLeader.From) // stopped cleanly, so it is back in a moment
	}
	return n.quorumOf(fit)
}
