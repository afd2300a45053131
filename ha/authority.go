package ha

import (
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// authority is what keeps others from electing a successor, apart from promises.
type authority struct {
	// heldUntil is when the stored record's Hold runs out.
	heldUntil mono.Instant
	// leasedUntil is how long the leader key is known to last.
	leasedUntil mono.Instant
	// doubts are writes whose outcome was never learnt. They bind the leader
	// until another has landed.
	doubts []*attempt
	// staleUntil is the furthest that a promise from before etcd fell behind can reach.
	staleUntil mono.Instant
}

// withMargin leaves a tenth of a period for clock drift and for the guard to act.
func withMargin(period time.Duration) time.Duration { return period - period/10 }

func (w *attempt) heldUntil() mono.Instant {
	if w.Record.Hold == 0 {
		return 0
	}
	return w.sentAt.Add(withMargin(w.Record.Hold))
}

func (n *Node) leaseEnd() mono.Instant {
	s := &n.store
	return s.leasedAt.Add(withMargin(max(s.lease.Until.Sub(s.leasedAt), 0))) // not by ttl, which may have changed since
}

func (n *Node) noteLease() {
	l, view := n.lead, n.store.view
	switch {
	case n.etcdIsBehind():
		// Nobody is elected on a rolled-back etcd without us.
	case view.Version.Leader == 0 && l.record.OnLease():
		l.leasedUntil = min(l.leasedUntil, n.now)
	case view.LeaderLease != 0 && view.LeaderLease == n.store.lease.ID:
		l.leasedUntil = n.leaseEnd()
	}
}

// leadsUntil is when a successor could first be elected, under the stored
// record and under every write of ours that may have replaced it.
func (n *Node) leadsUntil() mono.Instant {
	l := n.lead
	until := n.authorityUnder(l.record, l.heldUntil, l.leasedUntil)
	if w := n.store.write; w != nil && w.Kind == cluster.Lead {
		until = min(until, n.authorityIfLanded(w))
	}
	if l.ending != nil && l.ending.stopBy != 0 {
		until = min(until, l.ending.stopBy)
	}
	for _, w := range l.doubts {
		until = min(until, n.authorityIfLanded(w))
	}
	return until
}

func (n *Node) authorityIfLanded(w *attempt) mono.Instant {
	leasedUntil := n.lead.leasedUntil
	if w.Lease != 0 && w.Lease == n.store.lease.ID {
		leasedUntil = n.leaseEnd()
	}
	return n.authorityUnder(w.Record, w.heldUntil(), leasedUntil)
}

func (n *Node) authorityUnder(record *cluster.Record, heldUntil, leasedUntil mono.Instant) mono.Instant {
	leasedUntil = max(leasedUntil, n.promisedByAll(record.Failsafe))
	switch {
	case record.Paused:
		return mono.Forever
	case record.OnLease():
		return leasedUntil
	case record.Quorum.Acks == 0:
		// Nobody else can be elected, so standbys on their way in count as well as the lease.
		return max(leasedUntil, n.promisedBy(n.lead.list))
	}
	return max(heldUntil, n.promisedBy(record.Quorum))
}

// promisedBy is until when a commit quorum has promised. Too few are then
// left to make an election quorum.
func (n *Node) promisedBy(quorum cluster.Quorum) mono.Instant {
	promises := make([]mono.Instant, 0, 8)
	for _, p := range n.peers {
		if quorum.Has(p.promiser) {
			promises = append(promises, p.promisedUntil)
		}
	}
	if quorum.Acks == 0 || len(promises) < quorum.Acks {
		return 0
	}
	slices.Sort(promises)
	return promises[len(promises)-quorum.Acks]
}

// promisedSinceRollback reports whether it is certain, whatever the clock has
// done, that nobody was elected in the history that etcd has lost.
func (n *Node) promisedSinceRollback() bool {
	l := n.lead
	if len(l.doubts) == 0 && (l.record.Paused || l.record.Quorum.Acks == 0) || len(l.list.Voters) == 0 {
		return true
	}
	if l.record.Kind == cluster.Mixed {
		return true // Patroni promises nothing, but does not stand against a primary that it can reach
	}
	if l.staleUntil == 0 {
		l.staleUntil = max(n.promisedBy(l.list), n.now.Add(withMargin(n.timeout())))
	}
	return n.promisedBy(l.list) > l.staleUntil
}

// holdNeeded returns the Hold for the next record: none while promises come in good time.
func (n *Node) holdNeeded(next *cluster.Record) time.Duration {
	l := n.lead
	if next.Quorum.Acks == 0 || next.Paused || next.Kind != cluster.Native {
		return 0
	}
	hold := max(n.store.settings.TTL, 2*n.timeout())
	if !l.settled {
		return max(hold, l.record.Hold) // the guard may still run on the last run's
	}
	reserve := n.timeout() / 2
	if l.record.Hold > 0 {
		reserve += n.beat()
	}
	if restarting := n.exit != nil && n.keepsPostgres(); restarting || !n.before(n.promisedBy(next.Quorum).Add(-reserve)) {
		return hold
	}
	return 0
}

func (n *Node) holdIsDue() bool {
	l := n.lead
	return l.record.Hold > 0 && !n.before(l.heldUntil.Add(-l.record.Hold/2))
}

// armGuard gives the guard its deadline. Where the node cannot tell, the last one stands.
func (n *Node) armGuard() {
	var until mono.Instant
	switch {
	case n.lead != nil && n.lead.settled:
		until = max(n.leadsUntil(), 1)
		n.before(until)
	case n.lead == nil && n.store.view != nil && n.server.described && !n.server.mayBePrimary() &&
		(!n.server.running || !n.stillNamed()):
		until = mono.Forever
	default:
		return
	}
	if until != n.deadline {
		n.deadline = until
		n.do(SetDeadline{until})
	}
}
