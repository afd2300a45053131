package ha

import (
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// These rules notice an etcd that was wiped or restored from a snapshot.

// etcdIsBehind reports whether the view lacks the newest record: either it
// lags, or etcd was wiped or restored.
func (n *Node) etcdIsBehind() bool {
	view, known := n.store.view, n.memory.Record
	if view == nil || known == nil {
		return false
	}
	stored := view.Record
	return stored == nil || stored.Generation < known.Generation || stored.Store != view.Store
}

// etcdWasRolledBack reports whether a read begun after the record was learnt still lacks it.
func (n *Node) etcdWasRolledBack() bool {
	return n.etcdIsBehind() && n.store.refreshed.turn != 0 && n.store.refreshed.turn >= n.store.knownTurn
}

func (n *Node) confirmRollback() {
	if n.etcdIsBehind() && !n.etcdWasRolledBack() && !n.within(n.beat(), n.store.knownAt) {
		n.refresh()
	}
}

// unconfirmedRollback returns a member that has not yet agreed that the
// remembered record is the newest there ever was, or "" if all have. Any one of
// them could have been elected in the history that etcd has lost.
func (n *Node) unconfirmedRollback() string {
	record := n.memory.Record
	for _, member := range record.Members {
		if member.Name == n.opts.Name || record.Kind != cluster.Native && n.store.view.RunsPatroni(member.Name) {
			continue // Patroni confirms nothing
		}
		report := n.peer(member.Name).recent(n)
		if report == nil || !report.SeesRollback || report.Generation != record.Generation {
			return member.Name
		}
	}
	return ""
}

var restoringEtcd = troubled("etcd has lost the cluster's state; writing it again")

func awaitingRollback(member string) Decision {
	return troubled("waiting for %s: etcd has lost the cluster's state, and every member must confirm who led last", member)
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
	return restoringEtcd
}
