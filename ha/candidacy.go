package ha

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// These rules say whether a node that has voted may take the lead.

// stand claims the lead, once nothing is left to wait for.
func (n *Node) stand() Decision {
	safe, missing := n.safeFrom()
	if wait := n.awaitVotes(missing); wait.made() {
		return wait
	}
	if wait := n.abstain(); wait.made() {
		return wait
	}
	if wait := n.awaitPatroni(); wait.made() {
		return wait
	}
	n.ballot.ableAt = cmp.Or(n.ballot.ableAt, n.now)
	if wait := n.giveWay(); wait.made() {
		return wait
	}
	if wait := n.catchUpTo(safe); wait.made() {
		return wait
	}
	if wait := n.limitLoss(); wait.made() {
		return wait
	}
	return n.claim(n.firstVoters(), n.campaigning())
}

var collectingVotes = busy("voted; collecting the other votes")

// awaitVotes waits for an election quorum, unless an operator has said to do without.
func (n *Node) awaitVotes(missing []string) Decision {
	record := n.memory.Record
	switch {
	case n.forced() && (missing != nil || n.etcdIsBehind() || record.OnLease() && record.Release == nil):
		return n.makeSureOfTheLoss()
	case missing == nil:
		return Decision{}
	case n.within(n.beat(), n.ballot.castAt):
		return collectingVotes
	}
	return troubled("waiting for %s: no reachable node can be shown to hold every acknowledged commit",
		strings.Join(missing, " or ")).endedBy(acceptLossCommand)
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

func (n *Node) abstain() Decision {
	switch {
	case !n.vote().Stands:
		return busy("voted; I do not stand")
	case n.paused() && n.successor() != n.opts.Name && (n.switchover == nil && n.restart == nil || n.memory.Record.Leader != n.self()):
		return busy("voted; the cluster is paused, and I have not been asked to stand").endedBy(resumeCommand)
	}
	return Decision{}
}

// catchUpTo insists on the WAL up to safe, and tries once for any past it.
func (n *Node) catchUpTo(safe wal.Position) Decision {
	b := &n.ballot
	behind := b.vote.End.Compare(safe) < 0
	if further := n.furthest(); further != nil && (behind && !n.forced() || !b.caughtUp) {
		b.caughtUp = true
		b.catchUp = &catchUp{pgstate.Upstream{Name: further.From.Name, ConnURL: further.ConnURL}, further.Vote.End.LSN, n.now}
		return n.streamTheRest()
	}
	if behind && !n.forced() {
		return troubled("waiting for a voter with WAL up to %s: it has voted, and gone silent since", safe).endedBy(acceptLossCommand)
	}
	return Decision{}
}

func (n *Node) streamTheRest() Decision {
	from := n.ballot.catchUp.from
	why := busy("streaming the last WAL from %s before standing", from.Name)
	n.forgetFit()
	if wait := n.rememberBefore(why); wait.made() {
		return wait
	}
	setup := n.detachedSetup()
	setup.Upstream, setup.Awaited = from, n.triesWithoutArchive(n.ballot.catchUp.since)
	if !n.server.has(setup) {
		return n.run(Configure{setup}, why)
	}
	n.hurry()
	return why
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

// limitLoss is all that protects commits where replication is asynchronous.
func (n *Node) limitLoss() Decision {
	record := n.memory.Record
	if record.Mode != cluster.SyncOff || record.Leader == n.self() || n.forced() || n.store.settings.Remote.On || n.relayedLast() {
		return Decision{}
	}
	if lost, limit := n.knownLoss(); lost > limit {
		return troubled("waiting for %s: promoting me would lose %d bytes of WAL, and the limit is %d",
			record.Leader.Name, lost, limit).endedBy(acceptLossCommand)
	}
	return Decision{}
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
