package ha

import (
	"cmp"
	"slices"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// voterState is how far PostgreSQL has come in enforcing the leader's list.
//
// Every list that may be in force implies the record's quorum. So a change
// takes up to three steps: weaken the record until the new list implies it,
// give PostgreSQL the list, and record the list once it is true of all earlier
// commits too.
type voterState struct {
	list cluster.Quorum
	// listText is list as synchronous_standby_names, in listMode.
	listText string
	listMode cluster.SyncMode
	// barrier is a position past every commit acknowledged under an earlier list; zero until known.
	barrier wal.LSN
	// wasEmpty says that commits may skip the wait until the checkpointer reloads.
	wasEmpty bool
	// unchecked says that the list in force has not been seen yet, and drifted
	// that it was found to be another, so that the record may claim too much.
	unchecked, drifted bool
	// inherited says that the list found in force was Patroni's.
	inherited bool
	// changing says that the list is not the one wanted, and cause why.
	changing   bool
	cause      Decision
	observedAt mono.Instant
	repairing  string
}

// standbyState is what a leader knows of one standby in its term.
type standbyState struct {
	promiser      cluster.Voter
	promisedUntil mono.Instant
	// flushed is from its WAL sender; zero if it has none.
	flushed             wal.LSN
	streaming, caughtUp bool
	// keptUpAt is when it was last level with the primary, or gaining.
	keptUpAt, listedAt mono.Instant
	// barredUntil keeps a voter that stalled from flapping.
	barredUntil     mono.Instant
	received, needs wal.LSN
}

func (l *leadership) standbyList() string {
	if l.listText == "" || l.listMode != l.record.Mode {
		l.listText, l.listMode = l.list.StandbyList(l.record.Mode), l.record.Mode
	}
	return l.listText
}

// admissionLag is how far a busy standby may trail and still become a voter.
const admissionLag = 16 << 20

func (n *Node) observeVoters(seen *pgstate.Observation) {
	l, s := n.lead, &n.server
	applied := s.setupTurn != 0 && s.setup.StandbyList == l.standbyList()
	switch {
	case l.unchecked && seen.StandbyList == l.standbyList():
		l.confirmed = l.confirmed || l.list.Acks == 0 || l.record.Quorum.Acks > 0 && !l.closed
		l.wasEmpty = l.record.Quorum.Acks == 0
	case l.unchecked, s.setupTurn != 0 && seen.StandbyList != s.setup.StandbyList:
		l.drifted, l.wasEmpty, l.barrier, s.setupTurn = true, true, 0, 0
	case applied && l.barrier == 0 && !l.wasEmpty:
		l.barrier = seen.Flushed
	}
	l.unchecked, l.observedAt = false, n.now

	for _, p := range n.peers {
		flushed, streaming := senderOf(seen, p.Name)
		level := flushed != 0 && flushed >= l.flushed
		if level || flushed > p.flushed {
			p.keptUpAt = n.now
		}
		// Until its WAL is on our timeline, a member could not vote.
		p.caughtUp = streaming && flushed > s.data.History.Tip().Begin && (level || flushed > p.flushed && flushed.Behind(seen.Flushed) < admissionLag)
		p.flushed, p.streaming = flushed, streaming
	}
}

// senderOf returns how far a member has flushed. Of several senders with its
// name, the least counts: one may belong to data that has since been replaced.
func senderOf(seen *pgstate.Observation, name string) (flushed wal.LSN, streaming bool) {
	for i := range seen.Senders {
		sender := &seen.Senders[i]
		if sender.Name == name && (sender.State == "streaming" || sender.State == "catchup") &&
			(flushed == 0 || sender.Flushed < flushed) {
			flushed, streaming = sender.Flushed, sender.State == "streaming"
		}
	}
	return flushed, streaming
}

// pastBarrier counts the listed voters that hold every commit of earlier lists.
func (n *Node) pastBarrier() int {
	l, count := n.lead, 0
	for _, p := range n.peers {
		if l.barrier != 0 && p.flushed >= l.barrier && p.report != nil &&
			p.report.Following == l.record.Term && l.list.Has(p.report.From) {
			count++
		}
	}
	return count
}

// steerVoters takes the next step towards the wanted voters, and returns the
// quorum that the record should have now.
func (n *Node) steerVoters() cluster.Quorum {
	l, s := n.lead, &n.server
	recorded := l.record.Quorum
	if !l.settled || l.servingTurn == 0 || l.unchecked || l.ending != nil || n.stoppingToRestart() {
		return recorded
	}
	applied := s.setupTurn != 0 && s.setup.StandbyList == l.standbyList()
	if l.wasEmpty && l.list.Acks > 0 && applied && n.checkpointedSince(s.setupTurn) {
		l.wasEmpty, s.changed = false, moment{n.turn, n.now}
		n.probeNow()
	}
	past := n.pastBarrier()
	proven := l.barrier != 0 && past == len(l.list.Voters)
	l.confirmed = l.confirmed || l.list.Acks == 0 && applied || l.list.Acks > 0 && past >= l.list.Acks
	l.drifted = l.drifted && recorded.Acks > 0 && !proven
	l.inherited = l.inherited && l.drifted

	wanted := n.wantedVoters()
	l.changing = !wanted.Equal(l.list)
	next := recorded
	switch {
	case l.drifted, len(wanted.Voters) == 0 && recorded.Acks > 0:
		next = cluster.Quorum{}
	case !wanted.Implies(recorded):
		next = recorded.Or(wanted)
	case l.changing:
		if n.store.write == nil && len(l.doubts) == 0 && (recorded.Acks == 0 || n.etcdJustAnswered()) {
			n.setList(wanted)
		}
	case len(wanted.Voters) > 0 && proven:
		next = wanted
	case len(wanted.Voters) > 0 && !wanted.Equal(recorded):
		n.hurry()
	}
	if next.Equal(recorded) || n.store.write != nil || !n.etcdJustAnswered() {
		return recorded
	}
	return next
}

func (n *Node) setList(list cluster.Quorum) {
	l := n.lead
	for _, p := range n.peers {
		switch was, is := l.list.Lists(p.Name), list.Lists(p.Name); {
		case is && !was:
			p.listedAt = n.now
		case was && !is && n.stalled(p):
			p.barredUntil = n.now.Add(n.timeout())
		}
	}
	l.list, l.listText, l.barrier, l.changing = list, "", 0, false
	l.wasEmpty = l.wasEmpty || list.Acks == 0
	n.probeNow()
}

func (n *Node) stalled(p *peer) bool { return n.lead.observedAt.Sub(p.keptUpAt) > n.timeout() }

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

// admissible reports whether an unlisted member is ready to become a voter.
func (n *Node) admissible(p *peer) bool {
	l, report := n.lead, p.recent(n)
	if report == nil || report.Following != l.record.Term || !report.Streaming || report.Unfit ||
		report.NeedsRepair || report.Leaving || report.Cascades || report.Tags.SyncPriority <= 0 || n.before(p.barredUntil) {
		return false
	}
	if report.CopiesSlots {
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

func (n *Node) explainVoters() Decision {
	l := n.lead
	switch {
	case l.drifted && l.inherited:
		return busy("leading; rewriting Patroni's synchronous_standby_names")
	case l.drifted:
		return troubled("leading; synchronous_standby_names was changed behind my back, so I am restoring it")
	case l.list.Equal(cluster.Blocked):
		return troubled("leading; commits wait, because synchronous_mode_strict is set and no standby can vote")
	case !l.confirmed:
		n.hurry()
		return busy("primary on timeline %d; waiting for %v to confirm it", n.server.data.History.Tip().Timeline, l.list)
	case l.changing && n.store.refreshRetry.err != nil:
		return troubled("leading; etcd does not answer, so the voters cannot change and no failover is possible")
	case l.cause.made() && (l.changing || !l.list.Equal(l.record.Quorum)):
		return busy("leading; changing the voters: %v", l.cause)
	case !l.list.Equal(l.record.Quorum):
		return busy("leading; recording the voters once they have caught up")
	}
	return n.explainLead()
}

// grantRepair picks the one stuck member that may be repaired, once it is no voter.
func (n *Node) grantRepair() string {
	l := n.lead
	asks := func(p *peer) bool {
		report := p.recent(n)
		return report != nil && report.NeedsRepair && report.Following == l.record.Term
	}
	if l.repairing != "" && asks(n.peer(l.repairing)) {
		return l.repairing
	}
	l.repairing = ""
	for _, p := range n.peers {
		if asks(p) && n.store.write == nil && !l.list.Lists(p.Name) && !l.record.Quorum.Lists(p.Name) {
			l.repairing = p.Name
			break
		}
	}
	return l.repairing
}
