package ha

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// unnamedLeader stands in where Patroni's keys do not say who led last.
const unnamedLeader = "the last leader"

// patroniLeads reports whether the latest word on who leads is Patroni's.
func (n *Node) patroniLeads() bool {
	view, record := n.store.view, n.memory.Record
	switch {
	case view == nil || view.SystemID == "":
		return false
	case view.Version.Leader != 0 && !view.KeyTaken(), n.etcdIsBehind() && !n.etcdWasRolledBack():
		return false
	case n.etcdIsBehind() && record.Kind == cluster.Native && !n.keyHolderRuns():
		return false // the keys may be from a snapshot taken before the migration
	}
	return view.Patroni.Led || view.RunsPatroni(view.Leader) || record != nil && record.Kind == cluster.UnderPatroni
}

// keyHolderRuns reports whether the leader key names a running primary that pgbaton did not promote.
func (n *Node) keyHolderRuns() bool {
	view := n.store.view
	if view.Leader == n.opts.Name {
		return n.server.mayBePrimary() && n.memory.Record.Leader != n.self()
	}
	p := n.peer(view.Leader)
	if p == nil || !view.RunsPatroni(p.Name) {
		return false
	}
	n.call(p, false, time.Second)
	return p.isPrimary && p.answeredUnder == n.memory.Record.Generation
}

func (n *Node) patroniTookTheKey() bool {
	view := n.store.view
	return view.Leader != n.opts.Name && view.RunsPatroni(view.Leader) && n.patroniLeads()
}

// witnessPatroni copies what Patroni's keys say into the record, so that the
// other rules need no second source. A node that finds itself named there
// goes on as a restarted agent would, and so takes over with no restart.
func (n *Node) witnessPatroni() Decision {
	if !n.patroniLeads() {
		return Decision{}
	}
	if n.ownKeyIsPatronis() && n.exit == nil && n.within(n.store.settings.TTL/2, n.startedAt) {
		return busy("taking over from Patroni")
	}
	last, next := n.memory.Record, n.patronisRecord()
	newTerm := last == nil || last.Kind != cluster.UnderPatroni || last.Leader.Name != next.Leader.Name ||
		n.store.view.KeyTaken() && (last.Release != nil || n.memory.VotedUnder >= last.Generation)
	if !newTerm && n.upToDate(last, next) {
		return Decision{}
	}
	next.Generation, next.Members = n.nextGeneration(), n.members()
	if next.Term = next.Generation; !newTerm {
		next.Term, next.Release = last.Term, last.Release
	}
	n.propose(cluster.Witness, 0, next)
	switch {
	case n.exit != nil:
		return Decision{}
	case next.Leader == n.self():
		return busy("taking over from Patroni")
	case !newTerm || n.server.mayBePrimary():
		return Decision{}
	}
	return busy("joining %s, which leads under Patroni", next.Leader.Name)
}

func (n *Node) upToDate(last, next *cluster.Record) bool {
	for _, p := range n.peers {
		if _, live := n.store.view.Member(p.Name); live != names(last.Members, p.Name) && (live || !n.belongs(p)) {
			return false
		}
	}
	return !n.etcdIsBehind() && last.Leader == next.Leader && last.Branch.Timeline == next.Branch.Timeline &&
		last.Mode == next.Mode && last.Quorum.Equal(next.Quorum) && slices.Equal(last.Failsafe, next.Failsafe)
}

// patronisRecord must come out the same on every member, or they would take turns to rewrite it.
func (n *Node) patronisRecord() *cluster.Record {
	view, settings, last := n.store.view, &n.store.settings, n.memory.Record
	keys := &view.Patroni
	record := &cluster.Record{
		Kind: cluster.UnderPatroni, SystemID: view.SystemID, Leader: n.patronisLeader(), Branch: keys.Branch, Mode: cluster.SyncOff,
	}
	if last != nil && last.Kind == cluster.UnderPatroni && last.Branch.Timeline > record.Branch.Timeline {
		record.Branch = last.Branch
	}
	if tip := n.server.data.History.Tip(); record.Leader == n.self() && tip.Timeline >= record.Branch.Timeline {
		record.Branch = tip
	}
	if settings.Failsafe {
		record.Failsafe = keys.Failsafe
	}
	if keys.SyncLeader == "" || settings.Mode == cluster.SyncOff {
		return record
	}
	record.Mode = settings.Mode
	if strings.EqualFold(keys.SyncLeader, record.Leader.Name) {
		var voters []cluster.Voter
		for _, name := range keys.Standbys {
			voters = append(voters, n.identify(name))
		}
		record.Quorum = cluster.NewQuorum(voters, len(voters)-keys.Quorum)
	}
	return record
}

// patronisLeader has the identity of its data only once it has said so itself.
func (n *Node) patronisLeader() cluster.Voter {
	view, data, last := n.store.view, &n.server.data, n.memory.Record
	name := view.Leader
	if name == "" && view.Patroni.SyncLeader != "" {
		name = n.identify(view.Patroni.SyncLeader).Name
	}
	witnessed := last != nil && last.Kind == cluster.UnderPatroni
	// Data that a later promotion has left behind cannot be the leader's.
	intact := data.Condition == pgstate.Intact && !n.memory.Unborn && data.History.Tip().Timeline >= view.Patroni.Branch.Timeline
	switch {
	case name != "":
	case witnessed && last.Leader.Name != unnamedLeader && last.Branch.Timeline >= view.Patroni.Branch.Timeline:
		name = last.Leader.Name
	case intact && !data.Standby:
		name = n.opts.Name
	default:
		name = cmp.Or(view.Patroni.Promoted, unnamedLeader)
	}
	switch {
	case witnessed && last.Leader.Name == name && last.Leader.DataID != cluster.UnknownData && !view.RunsPatroni(name) && !view.Patroni.Led:
		return last.Leader
	case name == n.opts.Name && intact && !n.store.settings.Remote.On && !n.ownKeyIsPatronis():
		return n.self()
	}
	return cluster.Voter{Name: name, DataID: cluster.UnknownData}
}

// ownKeyIsPatronis is true in the moment before the agent has published itself.
func (n *Node) ownKeyIsPatronis() bool { return n.store.view.RunsPatroni(n.opts.Name) }

// identify finds the member that a name in /sync stands for. Patroni ignores case there.
func (n *Node) identify(name string) cluster.Voter {
	for i := range n.store.view.Members {
		member := &n.store.view.Members[i]
		if strings.EqualFold(member.Name, name) && member.Agent != nil {
			return cluster.Voter{Name: member.Name, DataID: cmp.Or(member.Agent.DataID, cluster.UnknownData)}
		} else if strings.EqualFold(member.Name, name) {
			name = member.Name
		}
	}
	return cluster.Voter{Name: name, DataID: cluster.UnknownData}
}
