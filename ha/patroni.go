package ha

import (
	"cmp"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// Patroni members send no reports. These rules make them up, from etcd, from
// pg_stat_replication and from calls to the members' REST API.

// callState is the latest Call to a member.
type callState struct {
	calling, failsafe bool
	calledAt          mono.Instant
	// calledUnder is the generation in which it was made, and answeredUnder that of the last to end.
	calledUnder, answeredUnder uint64
	isPrimary                  bool
}

// kind says whether a leader must allow for Patroni's way of electing.
func (n *Node) kind() cluster.Kind {
	unknown := func(v cluster.Voter) bool { return v.DataID == cluster.UnknownData && !n.runsPgbaton(v.Name) }
	if slices.ContainsFunc(n.peers, func(p *peer) bool { return p.patroni && n.store.view.RunsPatroni(p.Name) }) ||
		n.lead != nil && slices.ContainsFunc(n.lead.record.Quorum.Voters, unknown) {
		return cluster.Mixed
	}
	return cluster.Native
}

func (n *Node) runsPgbaton(name string) bool {
	member, live := n.store.view.Member(name)
	return live && member.Agent != nil
}

func (n *Node) reportFor(member *cluster.Member) *Report {
	return &Report{
		From: cluster.Voter{Name: member.Name, DataID: cluster.UnknownData}, APIURL: member.APIURL, ConnURL: member.ConnURL,
		Tags:   cluster.ReadTags(member.Tags),
		Stance: Stance{Generation: n.memory.Record.Generation},
	}
}

// speakForPatroni tells a leader about its Patroni standbys.
func (n *Node) speakForPatroni() {
	for _, p := range n.peers {
		if !p.patroni {
			continue
		}
		member, live := n.store.view.Member(p.Name)
		if !live {
			continue
		}
		report := n.reportFor(member)
		report.Streaming, report.Replayed = p.streaming, p.flushed
		if p.flushed != 0 {
			report.Following = n.term()
		}
		report.Unfit = member.State != cluster.StateRunning && !p.streaming
		p.report, p.heardAt, p.needs = report, n.now, cmp.Or(member.Replayed, member.Location, p.needs)
	}
}

func (n *Node) call(p *peer, failsafe bool, interval time.Duration) {
	generation := n.memory.Record.Generation
	if !p.calling && (p.calledUnder != generation || !n.within(interval, p.calledAt)) {
		p.calling, p.failsafe, p.calledAt, p.calledUnder = true, failsafe, n.now, generation
		n.do(Call{To: p.Address, Failsafe: failsafe})
	}
}

// mayRunPatroni includes the last leader, whose member key expires with the leader key.
func (n *Node) mayRunPatroni(p *peer) bool {
	record := n.memory.Record
	return n.store.view.RunsPatroni(p.Name) || record.Kind == cluster.UnderPatroni && p.Name == record.Leader.Name && !n.runsPgbaton(p.Name)
}

func (n *Node) callForVotes() {
	for _, p := range n.peers {
		if n.mayRunPatroni(p) {
			n.call(p, false, n.beat())
		}
	}
}

func (e Called) applyTo(n *Node) {
	p := n.peer(e.Name)
	if p == nil || !p.calling {
		return
	}
	p.calling = false
	if p.failsafe {
		if e.Err == nil && n.lead != nil {
			p.promisedUntil = p.calledAt.Add(withMargin(n.store.settings.TTL))
		}
		return
	}
	p.answeredUnder, p.isPrimary = p.calledUnder, e.Err == nil && e.Primary
	if member, live := n.store.view.Member(p.Name); live && p.patroni && n.lead == nil &&
		e.Err == nil && !e.Primary && e.End.LSN != 0 && p.calledUnder == n.memory.Record.Generation {
		report := n.reportFor(member)
		report.Following, report.Vote = n.term(), Vote{End: e.End, Stands: report.Tags.FailoverPriority > 0}
		p.report, p.heardAt = report, n.now
	}
}

// awaitPatroni holds a candidate back until no Patroni member can be shown to be a primary.
func (n *Node) awaitPatroni() Decision {
	for _, p := range n.peers {
		switch {
		case !n.mayRunPatroni(p):
		case p.answeredUnder != n.memory.Record.Generation:
			return collectingVotes
		case p.isPrimary:
			return troubled("waiting for %s: it runs as a primary under Patroni", p.Name)
		}
	}
	return Decision{}
}
