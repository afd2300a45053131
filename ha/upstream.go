package ha

import (
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// leaderServer is the server whose history this node follows.
func (n *Node) leaderServer() pgstate.Upstream {
	if n.leadsStandbyCluster() {
		return n.remote()
	}
	leader := n.follower.heartbeat
	return n.memberServer(leader.From.Name, leader.ConnURL)
}

func (n *Node) memberServer(name, connURL string) pgstate.Upstream {
	upstream := pgstate.Upstream{Name: name, ConnURL: connURL}
	if n.store.settings.UseSlots && !n.opts.Tags.NoStream {
		upstream.Slot = n.slotName
	}
	return upstream
}

// upstream is where this node takes its WAL from.
func (n *Node) upstream() pgstate.Upstream {
	leader := n.leaderServer()
	if n.opts.Tags.NoStream && !leader.Remote {
		return pgstate.Upstream{Name: leader.Name}
	}
	// Commits may be waiting for a voter, and only the leader hears its acknowledgements.
	if source := n.cascadeSource(); source != nil && !n.follower.heartbeat.Heartbeat.Awaited && !n.countsAsVoter() {
		return n.memberServer(source.Name, source.ConnURL)
	}
	return leader
}

// soundStandby reports whether another member has only the leader's WAL to give.
func (n *Node) soundStandby(member *cluster.Member) bool {
	return member.Name != n.opts.Name && member.Role == cluster.RoleReplica && member.State == cluster.StateRunning &&
		member.Timeline == n.follower.history.Tip().Timeline && (member.ReplicationState == "streaming" || member.Agent == nil)
}

// cascadeSource returns the standby that the replicatefrom tag names, if it will do.
func (n *Node) cascadeSource() *cluster.Member {
	f, view := &n.follower, n.store.view
	if n.opts.Tags.ReplicateFrom == "" || f.heartbeat == nil || n.leadsStandbyCluster() || n.before(f.shunUntil) {
		return nil
	}
	source, live := view.Member(n.opts.Tags.ReplicateFrom)
	if !live || !n.soundStandby(source) || source.Location == f.shunnedAt {
		return nil
	}
	link := source
	for range view.Members {
		next, live := view.Member(cluster.ReadTags(link.Tags).ReplicateFrom)
		if !live || next.Name == view.Leader {
			return source
		}
		link = next
	}
	return nil // the tags go round in a circle
}

// watchCascade goes back to the leader when the source fails, long before its member key does.
func (n *Node) watchCascade() {
	f, s := &n.follower, &n.server
	if source := n.cascadeSource(); source != nil && s.setupTurn != 0 && s.setup.Upstream.Name == source.Name &&
		f.lag.behind > n.timeout() && f.starved > 1 && n.now.Sub(max(f.lag.movedAt, s.jobAt)) > n.timeout() {
		f.shunUntil, f.shunnedAt = n.now.Add(n.store.settings.StandbyStallTimeout), source.Location
	}
}

// cloneSource spares the leader if a member is tagged clonefrom, until a copy fails.
func (n *Node) cloneSource() pgstate.Upstream {
	var sources []*cluster.Member
	for i := range n.store.view.Members {
		if member := &n.store.view.Members[i]; n.soundStandby(member) && cluster.ReadTags(member.Tags).CloneFrom {
			sources = append(sources, member)
		}
	}
	_, failed := n.server.failed.(Clone)
	if order := n.follower.reinit; len(sources) == 0 || order != nil && order.fromLeader ||
		failed && n.server.retry.err != nil || n.leadsStandbyCluster() {
		return n.leaderServer()
	}
	source := sources[n.opts.Run%uint64(len(sources))]
	return pgstate.Upstream{Name: source.Name, ConnURL: source.ConnURL}
}
