package ha

import (
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// These rules begin a term. handover.go ends it.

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
	}
	n.claimed = claim{list: n.blockedIfStrict(list), founding: last == nil, closed: last != nil && last.Leader == n.self(),
		previous: last, takeover: n.beginTakeover()}
	n.claimed.gap = n.gapForConsumers(n.claimed.takeover)
	n.propose(cluster.Lead, n.store.lease.ID, record)
	return why
}

// blockedIfStrict keeps a term in strict mode from beginning with commits that wait for nobody.
func (n *Node) blockedIfStrict(list cluster.Quorum) cluster.Quorum {
	if settings := &n.store.settings; list.Acks == 0 && settings.Strict && settings.Mode != cluster.SyncOff {
		return cluster.Blocked
	}
	return list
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
	n.beginLeading(record, n.blockedIfStrict(record.Quorum))
	n.lead.closed = n.memory.Closed && record.Kind != cluster.UnderPatroni
	return n.leadIfLeader()
}
