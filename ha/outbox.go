package ha

import (
	"slices"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// outbox is what was last told to the peers.
type outbox struct {
	seq    uint64
	stance Stance
	notice Notice
	allAt  mono.Instant
	// heartbeat is reused from step to step, and copied for sending.
	heartbeat Heartbeat
}

func (n *Node) stance() Stance {
	f, s := &n.follower, &n.server
	stance := Stance{Leaving: n.leaving()}
	record := n.memory.Record
	if record == nil {
		return stance
	}
	stance.Generation = record.Generation
	if n.lead != nil {
		return stance
	}
	stance.Following = f.following
	cascade := n.cascadeSource()
	stance.Cascades = cascade != nil
	stance.Streaming = s.seen.Streaming && s.setupTurn != 0 &&
		(s.setup.Upstream.Name == record.Leader.Name || cascade != nil && s.setup.Upstream.Name == cascade.Name)
	stance.Unfit = s.looked && (!s.running || s.seen.State == pgstate.Starting) || f.stuck
	stance.NeedsRepair = f.needsRepair
	stance.CopiesSlots = n.copiesSlots()
	stance.Lost = n.lostTheLeader()
	stance.Detached = n.memory.VotedUnder >= record.Generation
	stance.Vote = n.vote()
	stance.SeesRollback = n.etcdWasRolledBack() && n.store.write == nil
	return stance
}

// sendReports speaks to everyone while leading or leaderless, and otherwise
// only to the leader: in answer to it, and when there is news.
func (n *Node) sendReports() {
	box, record := &n.outbox, n.memory.Record
	if record == nil || n.store.view == nil || !n.server.looked {
		return
	}
	stance, heartbeat := n.stance(), n.heartbeat()
	news := stance != box.stance || heartbeat != nil && heartbeat.Notice != box.notice
	toAll := heartbeat != nil || stance.Lost || stance.SeesRollback || n.store.view.Version.Leader == 0 ||
		box.stance.Lost || n.etcdWasRolledBack()
	if toAll = toAll && (news || !n.within(n.beat(), box.allAt)); toAll {
		box.allAt = n.now
		n.before(n.now.Add(n.beat()))
	}
	box.stance = stance
	if heartbeat != nil {
		box.notice = heartbeat.Notice
	}
	for _, p := range n.peers {
		if !p.patroni && (toAll || p.due || news && p.Name == record.Leader.Name) {
			n.do(Send{p.Address, n.reportTo(p, stance, heartbeat)})
		}
		p.due = false
	}
}

func (n *Node) reportTo(p *peer, stance Stance, heartbeat *Heartbeat) *Report {
	n.outbox.seq++
	seen, f := &n.server.seen, &n.follower
	report := &Report{
		From: n.self(), APIURL: n.opts.APIURL, ConnURL: n.opts.ConnURL,
		Run: n.opts.Run, Seq: n.outbox.seq, Tags: n.tags(), Stance: stance,
		Promise: f.promise, Foretold: n.foretoldTo(p), Pauses: n.pools.durable,
		Received: seen.Received, Replayed: seen.Replayed, Behind: f.lag.behind, LeaderFlushed: f.lag.leader,
	}
	if seen.State != pgstate.Standby {
		report.Received, report.Replayed = 0, 0
	}
	if last := p.recent(n); last == nil || last.Generation < stance.Generation {
		report.Record = n.memory.Record
	}
	if heartbeat != nil {
		own := *heartbeat
		own.Slots = n.slotsForStandbys()
		own.Awaited = !n.lead.confirmed && n.lead.list.Lists(p.Name)
		own.HasSlot = slices.Contains(n.slots.kept, p.Name)
		if p.report == nil || p.report.Following != n.term() {
			own.History = n.server.data.History
		}
		report.Heartbeat = &own
	}
	return report
}
