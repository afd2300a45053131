package ha

import (
	"cmp"
	"strings"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// These rules say when an election may begin. election.go holds it.

func (n *Node) electIfLeaderless() Decision {
	view, f := n.store.view, &n.follower
	if f.leaderlessAt = cmp.Or(f.leaderlessAt, n.now); view.Version.Leader != 0 {
		f.leaderlessAt = 0
	}
	switch {
	case n.before(n.boundUntil()) && f.heartbeat != nil:
		return Decision{}
	case n.etcdWasRolledBack():
		return n.electOnlyIfForced()
	case n.etcdIsBehind():
		return Decision{}
	case view.Leader == n.opts.Name && n.memory.Record.KeepsKey():
		return n.standWithTheKey()
	case view.Version.Leader != 0:
		return n.deposeIfLost()
	}
	if wait := n.awaitLastLeader(); wait.made() {
		return wait
	}
	return n.elect()
}

// electOnlyIfForced is for an etcd that has lost the record: anyone may have been elected in what it forgot.
func (n *Node) electOnlyIfForced() Decision {
	view, leader := n.store.view, n.memory.Record.Leader.Name
	switch {
	case n.forced() && !n.before(n.boundUntil()):
		return n.elect()
	case view.Record == nil && view.Version.Record != 0:
		return troubled("waiting for %s to rewrite the record in etcd, which I cannot read; if a newer release wrote it, upgrade this node", leader)
	}
	return troubled("waiting for %s: etcd has lost the cluster's state, and only the last leader can restore it "+
		"(to start a new cluster instead, delete %s on every member)", leader, n.opts.StateDir).endedBy(acceptLossCommand)
}

// standWithTheKey is for a leader that kept its key to restart, so that Patroni members wait.
func (n *Node) standWithTheKey() Decision {
	if n.leftAlone() || !n.within(n.memory.Record.Release.Patience, n.store.knownAt) {
		n.depose()
		return troubled("giving up the leader key: PostgreSQL is not back")
	}
	return n.elect()
}

// awaitLastLeader holds an election back although the leader key is gone.
func (n *Node) awaitLastLeader() Decision {
	record, f := n.memory.Record, &n.follower
	switch {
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
	return Decision{}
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
