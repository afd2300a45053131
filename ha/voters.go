package ha

import (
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

func (n *Node) listIsApplied() bool {
	return n.server.setupTurn != 0 && n.server.setup.StandbyList == n.lead.standbyList()
}

// admissionLag is how far a busy standby may trail and still become a voter.
const admissionLag = 16 << 20

func (n *Node) observeVoters(seen *pgstate.Observation) {
	l, s := n.lead, &n.server
	applied := n.listIsApplied()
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
	applied := n.listIsApplied()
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
