package ha

import (
	"errors"
	"fmt"
	"slices"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// In a standby cluster nothing is written, so there is no authority to keep.
// The leader holds the key on its lease and follows the remote server, by the
// same rules by which the others follow it.

const remoteName = "the remote primary"

func (n *Node) remote() pgstate.Upstream {
	remote := &n.store.settings.Remote
	return pgstate.Upstream{Name: remoteName, ConnURL: remote.ConnURL, Slot: remote.Slot, Remote: true}
}

func (n *Node) leadsStandbyCluster() bool {
	record := n.memory.Record
	return record != nil && n.store.view != nil && record.Release == nil && record.Leader.Name == n.opts.Name &&
		(record.Kind == cluster.StandbyCluster || record.Kind == cluster.UnderPatroni && n.store.settings.Remote.On)
}

func (n *Node) standbyRole() cluster.Role {
	if n.leadsStandbyCluster() {
		return cluster.RoleStandbyLeader
	}
	return cluster.RoleReplica
}

// relayedLast reports whether this node was the standby leader, so that no member is further.
func (n *Node) relayedLast() bool {
	record := n.memory.Record
	return record.Kind == cluster.StandbyCluster && record.Leader.Name == n.opts.Name
}

func (n *Node) keepStandbyLead() Decision {
	view := n.store.view
	if !n.leadsStandbyCluster() || n.etcdIsBehind() && !n.etcdWasRolledBack() {
		return Decision{}
	}
	if member := n.unconfirmedRollback(); n.etcdIsBehind() && member != "" {
		if n.exit != nil {
			return Decision{}
		}
		return awaitingRollback(member) // the cluster may have been promoted since
	}
	record := *n.memory.Record
	record.Generation, record.Kind, record.Members, record.Failsafe = n.nextGeneration(), cluster.StandbyCluster, n.members(), nil
	if n.store.write == nil {
		record.Release = n.reasonToEndStandbyLead()
	}
	switch {
	case n.exit != nil && !n.within(n.timeout(), n.exit.at):
	case n.store.write != nil && n.store.write.Kind == cluster.Resign:
		return busy("giving up the lead: %s", n.store.write.Record.Release.Cause)
	case record.Release != nil:
		n.propose(cluster.Resign, 0, &record)
		return busy("giving up the lead: %s", record.Release.Cause)
	case n.hasLease() && (view.KeyTaken() || view.Leader != n.opts.Name || view.LeaderLease != n.store.lease.ID ||
		n.etcdIsBehind() || n.membersChanged() || n.memory.VotedUnder >= n.memory.Record.Generation || n.someoneDetached()):
		n.propose(cluster.Lead, n.store.lease.ID, &record)
	}
	return Decision{}
}

func (n *Node) reasonToEndStandbyLead() *cluster.Release {
	s := &n.server
	if w := n.switchover; w != nil && w.begunAt == 0 {
		heir, err := n.standbyHeir(w.candidate)
		if err == nil {
			return new(n.handOverTo(heir))
		}
		n.answer(Answer{Err: err, Refused: true})
	}
	_, noHeir := n.standbyHeir("")
	switch {
	case n.paused():
		return nil
	case !n.store.settings.Remote.On:
		return &cluster.Release{Cause: "the standby cluster is to be promoted", Successor: n.opts.Name, Patience: n.store.settings.TTL}
	case n.exit != nil:
		return &cluster.Release{Cause: causeShutdown}
	case noHeir == nil && (s.exits.failures > 1 || s.data.Condition != pgstate.Intact):
		n.abstainUntil = n.now.Add(n.timeout())
		return &cluster.Release{Cause: "PostgreSQL does not start"}
	}
	return nil
}

// standbyHeir goes by the member keys, since nobody reports to a standby leader.
func (n *Node) standbyHeir(name string) (string, error) {
	members := n.store.view.Members
	at := slices.IndexFunc(members, func(m cluster.Member) bool {
		return m.Name != n.opts.Name && (name == "" || name == m.Name) && m.State == cluster.StateRunning &&
			m.Role == cluster.RoleReplica && cluster.ReadTags(m.Tags).FailoverPriority > 0
	})
	switch {
	case at >= 0:
		return members[at].Name, nil
	case name != "":
		return "", fmt.Errorf("%s is down or is tagged nofailover", name)
	}
	return "", errors.New("every other member is down or is tagged nofailover")
}
