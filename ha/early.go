package ha

import (
	"slices"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
	"github.com/pgbaton/pgbaton/rewind"
)

// A standby takes about as long to connect as the winner takes to promote, so
// these rules let the two overlap. The winner's WAL stands still, so it can
// foretell its history, and a standby is judged by that as by the real one.

// foretell is called as the promotion begins.
func (n *Node) foretell() {
	l, s := n.lead, &n.server
	end := s.data.End
	// Until it is promoted, it would pass on whatever it holds past its last whole record.
	if !s.drained || s.data.Torn || s.seen.Received != end.LSN || s.data.History.Tip().Timeline != end.Timeline {
		return
	}
	l.foretold = append(slices.Clip(s.data.History), wal.Branch{Timeline: end.Timeline + 1, Begin: end.LSN, Creator: s.data.ID})
	for _, p := range n.peers {
		p.due = p.due || n.foretoldTo(p) != nil
	}
}

// foretoldTo is nil for a member that the first commit does not wait for.
func (n *Node) foretoldTo(p *peer) wal.History {
	l := n.lead
	if l == nil || l.servingTurn != 0 || l.ending != nil || !l.list.Lists(p.Name) ||
		n.store.settings.UseSlots && !slices.Contains(n.slots.kept, p.Name) {
		return nil
	}
	return l.foretold
}

// attachEarly returns no decision once it has begun, or if the member must wait for a heartbeat.
func (n *Node) attachEarly() Decision {
	m, s := &n.memory, &n.server
	record := m.Record
	report := n.peer(record.Leader.Name).recent(n)
	if report == nil || report.Foretold == nil || !n.isFromLeader(report) || !s.drained || n.opts.Tags.NoStream ||
		rewind.Judge(s.data, rewind.Source{SystemID: record.SystemID, History: report.Foretold}, false).Way != rewind.Follow {
		return Decision{}
	}
	m.Lineage, m.ForetoldIn = report.Foretold, record.Term
	why := busy("attaching to %s while it promotes", record.Leader.Name)
	if wait := n.rememberBefore(why); wait.made() {
		return wait
	}
	setup := n.detachedSetup()
	setup.Upstream, setup.Awaited = n.memberServer(record.Leader.Name, report.ConnURL), true
	return n.run(Configure{setup}, why)
}

// judgedBy reports whether the data has been found to fit a history. A promotion
// that was foretold may have failed, and one just like it may come in a later term.
func (n *Node) judgedBy(history wal.History) bool {
	m := &n.memory
	return m.Lineage.Tip().Same(history.Tip()) && (m.ForetoldIn == 0 || m.ForetoldIn == n.term())
}

// creditForetold knows the foretold timeline by where it begins, since the winner skips numbers that the archive has.
func (n *Node) creditForetold(data *pgstate.Data) {
	m := &n.memory
	if at := len(m.Lineage) - 1; m.ForetoldIn != 0 && at > 0 && at < len(data.History) && data.History[at].Begin == m.Lineage[at].Begin {
		data.History[at].Creator = m.Lineage[at].Creator
	}
}
