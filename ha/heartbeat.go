package ha

import (
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// The leader asks with each heartbeat for a promise, and a standby answers with one.

// heartbeat returns what to tell the standbys, or nil if this has not been a primary yet.
func (n *Node) heartbeat() *Heartbeat {
	l := n.lead
	if l == nil || l.servingTurn == 0 && !l.restarted {
		return nil
	}
	n.outbox.heartbeat = Heartbeat{
		SentAt: n.now, Asks: n.timeout(), Flushed: l.flushed,
		Notice: Notice{Term: l.record.Term, Writable: n.writable(), Checkpointed: l.checkpointed, Repairing: n.grantRepair()},
	}
	return &n.outbox.heartbeat
}

// isFromLeader reports whether a report is the word of a leader that this node may follow.
func (n *Node) isFromLeader(report *Report) bool {
	record := n.memory.Record
	return record != nil && record.Release == nil && !record.Mute() && report.From == record.Leader &&
		report.Generation >= record.Term && report.Generation <= record.Generation && report.Generation > n.memory.VotedUnder
}

func (n *Node) hearHeartbeat(report *Report) {
	f, m, heartbeat := &n.follower, &n.memory, report.Heartbeat
	if !n.isFromLeader(report) || heartbeat.Asks <= 0 || heartbeat.Asks > cluster.LongestFailoverTimeout {
		return
	}
	if f.heartbeat == nil && !heartbeat.Writable {
		f.promotedAt = n.now
	}
	f.heartbeat, f.heardAt = report, n.now
	f.noteService(heartbeat.Writable, n.now)
	if len(heartbeat.History) > 0 {
		f.history = heartbeat.History
	}
	if f.lag.leaderAt(heartbeat.Flushed, n.now) {
		n.server.probedAt = 0
	}

	// A restarted agent waits out the longest promise on its disk, so none may be longer.
	until := n.now.Add(heartbeat.Asks)
	if heartbeat.Asks > m.LongestPromise || until >= f.promisedUntil {
		m.LongestPromise = heartbeat.Asks
	}
	f.promisedUntil = max(f.promisedUntil, until)
	if m.durable.LongestPromise >= heartbeat.Asks && (m.saving == nil || m.saving.LongestPromise >= heartbeat.Asks) {
		f.promise = Promise{Run: report.Run, Term: n.term(), Until: heartbeat.SentAt.Add(withMargin(heartbeat.Asks))}
	}
}

func (n *Node) hearAsLeader(p *peer, last *Report) {
	l, report := n.lead, p.report
	if promise := report.Promise; promise.Run == n.opts.Run && promise.Term == l.record.Term {
		if p.promiser != report.From {
			p.promiser, p.promisedUntil = report.From, 0
		}
		p.promisedUntil = max(p.promisedUntil, promise.Until)
	}
	if report.Following == l.record.Term && report.Replayed != 0 {
		p.needs = report.Replayed
		if report.Received > p.received {
			// A report answers a heartbeat with what the standby saw at the one before.
			p.received, l.aliveAt = report.Received, max(l.aliveAt, n.now.Add(-n.beat()))
		}
	}
	if last == nil || last.Stance != report.Stance {
		p.due = true
		n.probeNow()
	}
}
