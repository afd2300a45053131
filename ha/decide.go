package ha

import (
	"fmt"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// rules are tried in order of danger; the first that applies decides.
var rules = [...]func(*Node) Decision{
	(*Node).leadIfLeader,
	(*Node).learnTheServer,
	(*Node).refuseAnotherCluster,
	(*Node).witnessPatroni,
	(*Node).exitIfKeepingPostgres,
	(*Node).resumeLeading,
	(*Node).stopStrayPrimary,
	(*Node).keepStandbyLead,
	(*Node).resignIfStillNamed,
	(*Node).exitIfAsked,
	(*Node).awaitEtcd,
	(*Node).createClusterIfNone,
	(*Node).finishRepair,
	(*Node).restartStandby,
	(*Node).restartHungStandby,
	(*Node).watchMuteLeader,
	(*Node).restoreAlone,
	(*Node).startWithoutTheLeader,
	(*Node).electIfLeaderless,
}

func (n *Node) decide() Decision {
	n.confirmRollback()
	for _, rule := range rules {
		if decision := rule(n); decision.made() {
			return decision
		}
	}
	return n.follow()
}

// learnTheServer finds out whether PostgreSQL runs and what its directory holds.
func (n *Node) learnTheServer() Decision {
	s := &n.server
	switch {
	case !s.looked:
		return busy("looking at PostgreSQL")
	case s.running && s.seen.DataLost:
		return n.run(Stop{}, troubled("stopping PostgreSQL: its data directory was emptied or replaced"))
	case !s.described && !rewritesData(s.job):
		return n.run(Inspect{}, busy("reading the data directory"))
	case !s.running && s.job == nil && s.data.Condition == pgstate.Intact && s.data.End.Timeline == 0 && !n.within(time.Second, s.describedAt):
		return n.run(Inspect{}, busy("reading the data directory again: a server was in it the last time"))
	}
	return Decision{}
}

// refuseAnotherCluster ends the agent rather than touch data that is not this cluster's.
func (n *Node) refuseAnotherCluster() Decision {
	view, data, m := n.store.view, &n.server.data, &n.memory
	if view == nil {
		return Decision{}
	}
	owned := data.Condition == pgstate.Intact && !m.Unborn
	stored := view.SystemID
	switch {
	case view.Record != nil:
		stored = view.Record.SystemID
	case m.Record != nil && (!owned || m.Record.SystemID == data.SystemID):
		stored = m.Record.SystemID // etcd has lost the record: trust nothing else in it
	}
	if owned && stored != "" && stored != data.SystemID {
		return n.end(fmt.Errorf("the data directory belongs to another cluster: its system identifier is %s, "+
			"and this cluster's is %s; nothing was changed: correct scope or postgresql.data_dir, "+
			"or move the directory away to have this node cloned", data.SystemID, stored))
	}
	if m.Record != nil && m.Record.SystemID != stored {
		// The operator has made a new cluster; the old one's generations mean nothing in it.
		m.Record, m.VotedUnder = nil, 0
		n.adopt(view.Record)
	}
	if m.Unborn && m.Record != nil && m.Record.SystemID == data.SystemID {
		m.Unborn = false
	}
	return Decision{}
}

// stopStrayPrimary stops a primary that has no right to be one.
func (n *Node) stopStrayPrimary() Decision {
	record := n.memory.Record
	switch {
	case !n.server.mayBePrimary() || n.paused():
		return Decision{}
	case n.parting != nil && n.parting.fenced && n.stillNamed() && !n.etcdIsBehind():
		return Decision{} // it must resign first
	case record == nil && n.store.view != nil:
		return Decision{} // it may yet found the cluster
	case n.store.view == nil && (record == nil || n.stillNamed() || record.Kind != cluster.Native) && n.within(n.store.settings.TTL, n.startedAt):
		return Decision{} // the guard holds the last run's deadline
	case n.store.view == nil && n.within(n.timeout(), n.startedAt):
		return Decision{} // Patroni may have promoted it since the last run
	case n.store.view == nil:
		return n.run(Stop{}, troubled("stopping PostgreSQL: it runs as a primary, and etcd has not confirmed that it may"))
	case n.stillNamed():
		return n.run(Stop{}, troubled("stopping PostgreSQL: it runs as a primary, and its authority has ended"))
	}
	return n.run(Stop{}, troubled("stopping PostgreSQL: it runs as a primary, but does not hold the lead (last held by %s)",
		record.Leader.Name))
}

func (n *Node) awaitEtcd() Decision {
	if n.store.view == nil {
		return busy("waiting for etcd")
	}
	return Decision{}
}

// paused reports whether the operator has taken the cluster out of our hands.
func (n *Node) paused() bool {
	if n.store.view == nil {
		return n.memory.Record != nil && n.memory.Record.Paused
	}
	return n.store.settings.Paused
}

// leftAlone reports whether PostgreSQL is not to be started or repaired.
func (n *Node) leftAlone() bool { return n.paused() && !n.owesStart && n.failover == nil }

// handsOff reports whether a pause keeps PostgreSQL from being made a standby.
func (n *Node) handsOff() bool {
	return n.paused() && n.server.mayBePrimary() || n.leftAlone() && !n.server.running
}

var leftAsItIs = steady("the cluster is paused, so PostgreSQL is left as it is").endedBy(resumeCommand)

// stillNamed reports whether the record takes this node for a running primary.
func (n *Node) stillNamed() bool {
	record := n.memory.Record
	return record != nil && record.Release == nil &&
		(record.Leader == n.self() || n.parting != nil && n.parting.term == record.Term || n.ledInPause())
}

// ledInPause reports whether this machine led with no deadline, whatever has
// become of its data since. Only its own word can end the others' wait. The
// address tells it from a second machine that was given the same name.
func (n *Node) ledInPause() bool {
	record := n.memory.Record
	return record.Paused && record.Leader.Name == n.opts.Name &&
		slices.Contains(record.Members, n.address())
}
