package ha

import (
	"cmp"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// These rules choose among members that could all lead. No commit depends on them.

// giveWay lets a better candidate go first. Each wait is bounded, since that
// candidate may be unable to reach etcd; the compare-and-swap keeps it safe.
func (n *Node) giveWay() Decision {
	record, b := n.memory.Record, &n.ballot
	chosen := n.successor()
	if release := record.Release; chosen == n.opts.Name || chosen == "" && release != nil && release.Successor == n.opts.Name {
		return Decision{}
	} else if _, live := n.store.view.Member(chosen); live && n.within(2*n.timeout(), b.ableAt) {
		return busy("waiting for %s, the chosen successor", chosen)
	} else if release != nil && release.Successor != "" && n.within(release.Patience, n.store.knownAt) {
		report := n.peer(release.Successor).recent(n)
		coming := report != nil && !report.Leaving && (report.From.Name != record.Leader.Name || report.From == record.Leader || record.Mute())
		if coming || n.within(n.timeout(), n.store.knownAt) {
			return busy("waiting for %s, the chosen successor", release.Successor)
		}
	}
	if record.Leader == n.self() {
		return Decision{}
	}
	var best *Report
	ahead := 0
	for _, p := range n.peers {
		report := n.ballotOf(p)
		if report == nil && p.Name != record.Leader.Name && n.within(n.patienceWith(p), b.ableAt) {
			return collectingVotes
		}
		if report != nil && report.Vote.Stands && p.recent(n) != nil && n.outranks(report) {
			if ahead++; best == nil || report.Vote.End.Compare(best.Vote.End) > 0 {
				best = report
			}
		}
	}
	if best != nil && n.within(time.Duration(ahead)*n.timeout(), b.ableAt) {
		return busy("voted; %s outranks me", best.From.Name)
	}
	return Decision{}
}

// patienceWith is how long to wait for a vote that safety does not need.
func (n *Node) patienceWith(p *peer) time.Duration {
	report := p.recent(n)
	_, present := n.store.view.Member(p.Name)
	switch async := n.memory.Record.Mode == cluster.SyncOff; {
	case report != nil && (report.Unfit || report.Leaving || report.Following != n.term()):
		return 0
	case report != nil && async:
		return n.store.settings.TTL // it may be draining commits that nobody else has
	case present && async:
		return n.timeout()
	case report != nil && (report.Tags.FailoverPriority > n.opts.Tags.FailoverPriority || n.slotsOn(p.Name).Ready() > n.ballot.vote.Slots):
		return n.beat()
	}
	return 0
}

// outranks puts voters first, and logical slots before WAL: one that is behind
// streams the rest before it stands, but a slot cannot be fetched.
func (n *Node) outranks(report *Report) bool {
	if quorum := &n.memory.Record.Quorum; quorum.Has(report.From) != quorum.Has(n.self()) {
		return quorum.Has(report.From)
	}
	return cmp.Or(
		cmp.Compare(report.Vote.Slots, n.ballot.vote.Slots),
		report.Vote.End.Compare(n.ballot.vote.End),
		cmp.Compare(report.Tags.FailoverPriority, n.opts.Tags.FailoverPriority),
		cmp.Compare(n.opts.Name, report.From.Name),
	) > 0
}

// heir returns the best member to take over, the named one if any, or nil if
// an election could not make it the primary now.
func (n *Node) heir(name string) *peer {
	record := n.memory.Record
	var best *peer
	electors := 0
	for _, p := range n.peers {
		report := p.recent(n)
		if report == nil || report.Following != record.Term || report.Unfit || report.NeedsRepair || report.Leaving {
			continue
		}
		if record.Quorum.Has(report.From) {
			electors++
		}
		if report.Tags.FailoverPriority > 0 && (name == p.Name || name == "" && (best == nil || n.betterHeir(report, best.report))) {
			best = p
		}
	}
	if record.Mode != cluster.SyncOff && (record.Quorum.Acks == 0 || electors < record.Quorum.Electors()) {
		return nil
	}
	return best
}

func (n *Node) betterHeir(a, b *Report) bool {
	quorum := &n.memory.Record.Quorum
	switch {
	case quorum.Has(a.From) != quorum.Has(b.From):
		return quorum.Has(a.From)
	case n.slotsOn(a.From.Name).Ready() != n.slotsOn(b.From.Name).Ready():
		return n.slotsOn(a.From.Name).Ready() > n.slotsOn(b.From.Name).Ready()
	case n.replaysPromptly(a) != n.replaysPromptly(b):
		return n.replaysPromptly(a)
	case a.Tags.FailoverPriority != b.Tags.FailoverPriority:
		return a.Tags.FailoverPriority > b.Tags.FailoverPriority
	}
	return a.Replayed > b.Replayed
}

func (n *Node) replaysPromptly(report *Report) bool { return report.Behind < n.timeout()/2 }
