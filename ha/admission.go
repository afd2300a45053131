package ha

import (
	"cmp"
	"slices"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// These rules say which standbys should vote. voters.go gets there without a moment in which the record is untrue.

func (n *Node) wantedVoters() cluster.Quorum {
	l, settings := n.lead, &n.store.settings
	if settings.Mode == cluster.SyncOff {
		l.cause = busy("synchronous_mode is off")
		return cluster.Quorum{}
	}
	// lastResort can still acknowledge, or in strict mode must be waited for.
	fit, lastResort := make([]cluster.Voter, 0, 8), make([]cluster.Voter, 0, 8)
	for _, p := range n.peers {
		at := slices.IndexFunc(l.list.Voters, func(v cluster.Voter) bool { return v.Name == p.Name })
		if at < 0 {
			if n.admissible(p) {
				fit = append(fit, p.report.From)
			}
			continue
		}
		barred, down := n.disqualification(p), n.outage(p)
		if objection := cmp.Or(barred, down, n.silence(p)); objection == "" {
			fit = append(fit, l.list.Voters[at])
		} else {
			l.cause = busy("%s cannot vote: %s", p.Name, objection)
		}
		if barred == "" && (down == "" || settings.Strict) {
			lastResort = append(lastResort, l.list.Voters[at])
		}
	}
	if len(fit) == 0 {
		fit = lastResort
	}
	if len(fit) == 0 && settings.Strict {
		return cluster.Blocked
	}
	wanted := n.quorumOf(fit)
	if wanted.Equal(l.list) {
		return l.list
	}
	if slices.ContainsFunc(wanted.Voters, func(v cluster.Voter) bool { return !l.list.Has(v) }) {
		l.cause = busy("a standby has caught up")
	}
	return cluster.Quorum{Voters: slices.Clone(wanted.Voters), Acks: wanted.Acks}
}

// admissible reports whether an unlisted member is ready to become a voter.
func (n *Node) admissible(p *peer) bool {
	l, report := n.lead, p.recent(n)
	if report == nil || report.Following != l.record.Term || !report.Streaming || report.Unfit ||
		report.NeedsRepair || report.Leaving || report.Cascades || report.Tags.SyncPriority <= 0 || n.before(p.barredUntil) || report.CopiesSlots {
		return false
	}
	// Its former data must leave the record first. And should etcd be wiped,
	// our disk must know every member that could have succeeded us.
	durable := n.memory.durable.Record
	if l.record.Quorum.Lists(p.Name) && !l.record.Quorum.Has(report.From) || durable == nil || !names(durable.Members, p.Name) {
		return false
	}
	if !p.caughtUp {
		n.hurry()
	}
	return p.caughtUp
}

// disqualification says why a listed member cannot vote even in strict mode.
func (n *Node) disqualification(p *peer) string {
	switch report := p.report; {
	case report == nil:
		return ""
	case report.From.DataID != "" && !n.lead.list.Has(report.From):
		return "its data was replaced"
	case report.NeedsRepair:
		return "it needs repair"
	case report.Tags.SyncPriority <= 0:
		return "it is tagged nosync"
	case report.Cascades:
		return "it is to stream from another standby"
	}
	return ""
}

// outage says why a listed member acknowledges no commits.
func (n *Node) outage(p *peer) string {
	switch report := p.report; {
	case report != nil && report.Leaving:
		return "it is shutting down"
	case report != nil && report.Unfit && report.Following == n.term() && n.lead.confirmed &&
		(!p.streaming || !n.within(n.timeout(), p.listedAt)): // a server that has just started streams before its agent knows
		return "its PostgreSQL is down or stuck"
	case n.stalled(p):
		return "it has stopped acknowledging WAL"
	}
	return ""
}

func (n *Node) silence(p *peer) string {
	if n.within(n.timeout(), max(p.heardAt, p.listedAt)) {
		return ""
	}
	return "its agent is silent"
}

func (n *Node) stalled(p *peer) bool { return n.lead.observedAt.Sub(p.keptUpAt) > n.timeout() }

// quorumOf applies the mode to the members that are fit to vote.
func (n *Node) quorumOf(fit []cluster.Voter) cluster.Quorum {
	settings := &n.store.settings
	if settings.Mode == cluster.SyncQuorum {
		return cluster.NewQuorum(fit, min(len(fit), cmp.Or(settings.SyncNodeCount, (len(fit)+1)/2)))
	}
	var furthest wal.LSN
	for _, v := range fit {
		furthest = max(furthest, n.peer(v.Name).flushed)
	}
	// Prefer members that keep up, then those that can lead, then priority, then those already listed.
	rank := func(v cluster.Voter) int {
		rank, tags := 0, cluster.Tags{FailoverPriority: 1, SyncPriority: 1}
		if report := n.peer(v.Name).report; report != nil {
			tags = report.Tags
		}
		if tags.FailoverPriority > 0 {
			rank = 1 << 40
		}
		if limit := settings.MaximumLagOnSyncNode; limit == 0 || n.peer(v.Name).flushed.Behind(furthest) <= limit {
			rank += 1 << 41
		}
		if n.lead != nil && n.lead.list.Has(v) {
			rank++
		}
		return rank + 2*tags.SyncPriority
	}
	slices.SortStableFunc(fit, func(a, b cluster.Voter) int { return cmp.Compare(rank(b), rank(a)) })
	count := min(len(fit), max(settings.SyncNodeCount, 1))
	return cluster.NewQuorum(fit[:count], count)
}

// firstVoters picks the standbys that the new primary's first commits wait
// for. Each attaches only after checking its data against the new timeline.
func (n *Node) firstVoters() cluster.Quorum {
	record, end := n.memory.Record, n.ballot.vote.End
	var fit []cluster.Voter
	var formerLeader *Report
	for _, p := range n.peers {
		report := p.recent(n)
		switch {
		case report == nil || report.Leaving || report.Cascades || report.Tags.SyncPriority <= 0:
		case report.From == record.Leader && record.Release != nil && record.Release.Successor == n.opts.Name && !report.Vote.cast():
			formerLeader = report // its first report since the release may still be on its way
		case report.Generation != record.Generation:
		case report.Vote.cast():
			if report.Vote.End.Compare(end) <= 0 && !report.Vote.Torn && !report.Unfit {
				fit = append(fit, report.From)
			}
		case record.Quorum.Has(report.From) && !report.Unfit:
			fit = append(fit, report.From)
		}
	}
	if fit == nil && formerLeader != nil {
		fit = append(fit, formerLeader.From) // stopped cleanly, so it is back in a moment
	}
	return n.quorumOf(fit)
}
