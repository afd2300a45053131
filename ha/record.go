package ha

import (
	"cmp"
	"slices"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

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
		why, quorum = restoringEtcd, cluster.Quorum{}
	case !l.settled:
		why = busy("resuming as the leader")
	}
	if n.store.write != nil {
		return why
	}

	want := n.wantedRecord(quorum)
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

func (n *Node) wantedRecord(quorum cluster.Quorum) cluster.Record {
	want := *n.lead.record
	want.Quorum, want.Release, want.Paused = quorum, nil, n.paused()
	want.Kind, want.Failsafe = n.kind(), n.failsafeMembers()
	if mode := n.store.settings.Mode; mode != cluster.SyncOff || quorum.Acks == 0 {
		want.Mode = mode
	}
	if n.lead.servingTurn != 0 {
		want.Branch = n.server.data.History.Tip()
	}
	want.Hold = n.holdNeeded(&want)
	return want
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
	members := []cluster.Address{n.address()}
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
	return !slices.Contains(recorded, n.address()) || slices.ContainsFunc(n.peers, func(p *peer) bool {
		if n.belongs(p) {
			return !slices.Contains(recorded, p.Address)
		}
		return names(recorded, p.Name)
	})
}
