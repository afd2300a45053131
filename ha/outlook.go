package ha

import (
	"fmt"
	"strings"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// Outlook says what would follow if this node were lost now; nil unless it leads. It is immutable.
func (n *Node) Outlook() *cluster.Outlook {
	if n.lead == nil && !n.leadsStandbyCluster() {
		return nil
	}
	if outlook := n.foresee(); n.outlook == nil || outlook != *n.outlook {
		n.outlook = new(outlook)
	}
	return n.outlook
}

func (n *Node) foresee() cluster.Outlook {
	record, heir := n.memory.Record, n.heir("")
	switch {
	case n.paused():
		return cluster.Outlook{Reason: "the cluster is paused", Remedy: string(resumeCommand)}
	case n.etcdIsSilent():
		return cluster.Outlook{Reason: "etcd does not answer the leader"}
	case n.lead == nil:
		name, err := n.standbyHeir("")
		if err != nil {
			return cluster.Outlook{Reason: err.Error()}
		}
		return cluster.Outlook{Successors: name, Lossless: true}
	case heir == nil && len(record.Members) == 1:
		return cluster.Outlook{Reason: "there is no other member"}
	case heir == nil && record.Mode != cluster.SyncOff && record.Quorum.Acks == 0:
		return cluster.Outlook{Reason: "no standby is known to hold every commit"}
	case heir == nil:
		return cluster.Outlook{Reason: "too few standbys are following, or all that are have the tag nofailover"}
	}
	outlook := cluster.Outlook{Successors: n.peersOfRank(heir)}
	switch limit := n.store.settings.MaximumLagOnFailover; {
	case record.Mode == cluster.SyncOff && heir.report.Replayed.Behind(n.lead.flushed) > limit && !n.replaysPromptly(heir.report):
		return cluster.Outlook{Reason: fmt.Sprintf("every standby lags by more than maximum_lag_on_failover (%d bytes)", limit)}
	case record.Mode == cluster.SyncOff:
		outlook.Reason, outlook.Remedy = "replication is asynchronous", "pgbatonctl edit-config --set synchronous_mode=quorum"
	case record.Kind == cluster.Mixed:
		outlook.Reason = "a member runs Patroni, so the guarantees are Patroni's"
	default:
		outlook.Lossless = true
	}
	return outlook
}

// peersOfRank names the members that only their WAL position at the time would tell from heir.
func (n *Node) peersOfRank(heir *peer) string {
	quorum := &n.memory.Record.Quorum
	equals := make([]string, 0, 8)
	for _, p := range n.peers {
		if n.heir(p.Name) != nil && quorum.Has(p.report.From) == quorum.Has(heir.report.From) &&
			n.slotsOn(p.Name).Ready() == n.slotsOn(heir.Name).Ready() &&
			p.report.Tags.FailoverPriority == heir.report.Tags.FailoverPriority {
			equals = append(equals, p.Name)
		}
	}
	return strings.Join(equals, " or ")
}
