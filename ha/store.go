package ha

import (
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// storeState is what the node knows of etcd.
type storeState struct {
	view     *cluster.View
	settings cluster.Settings
	// knownAt and knownTurn are when the remembered record was first seen.
	knownAt   mono.Instant
	knownTurn uint64

	lease    Leased
	leasedAt mono.Instant

	// write is unsettled: it may have landed, or may yet. It is sent again,
	// unchanged, until the view moves past its base.
	write      *attempt
	sent       *attempt // the one on its way, if any
	writeRetry retry

	refreshing, refreshed moment
	refreshRetry          retry
}

// A moment is when a request began; zero for none.
type moment struct {
	turn uint64
	at   mono.Instant
}

// An attempt is a write and the time that it was first sent.
type attempt struct {
	cluster.Write
	sentAt mono.Instant
}

func (e Viewed) applyTo(n *Node) {
	s, stored := &n.store, e.View.Record
	restored := s.view != nil && s.view.Store != e.View.Store
	s.view, s.settings, s.refreshRetry.err = e.View, e.View.Settings, nil
	// A record meant for another etcd counts for nothing. A write can match a
	// snapshot and land there, although its leader has long been succeeded.
	native := stored != nil && stored.Store == e.View.Store
	if native || n.memory.Record == nil {
		n.adopt(stored)
	}
	n.meetMembers()
	w := s.write
	if w == nil || w.Base == e.View.Version && !restored {
		return
	}
	s.write, s.writeRetry = nil, retry{}
	if w.Kind != cluster.Lead || w.Record.Kind == cluster.StandbyCluster {
		return
	}
	switch {
	case native && stored.Writer == n.opts.Run && stored.Generation == w.Record.Generation:
		s.refreshed = moment{n.turn, n.now}
		n.landed(w)
	case n.lead != nil && n.etcdIsBehind():
		// The write may have landed, and been acted on, before etcd lost it.
		n.lead.doubts = append(n.lead.doubts, w)
	}
}

// adopt remembers a record if it is the newest yet of this cluster.
func (n *Node) adopt(record *cluster.Record) {
	known := n.memory.Record
	if record == nil || known != nil && (record.SystemID != known.SystemID || record.Generation <= known.Generation) {
		return
	}
	n.memory.Record = record
	n.store.knownAt, n.store.knownTurn = n.now, n.turn
	n.ballot = ballot{}
	if record.Release != nil {
		n.follower.noteService(false, n.now)
	}
	if known == nil || known.Term != record.Term {
		n.follower.forgetLeader()
		n.server.retry = retry{}
		n.abstainUntil = 0
	}
	n.meetMembers()
}

// propose starts a compare-and-swap on the present view, unless one is unsettled.
func (n *Node) propose(kind cluster.WriteKind, lease cluster.LeaseID, record *cluster.Record) {
	s := &n.store
	if s.write != nil {
		return
	}
	if record != nil {
		record.Writer, record.Store = n.opts.Run, s.view.Store
	}
	s.write = &attempt{cluster.Write{Kind: kind, Base: s.view.Version, Lease: lease, Record: record}, n.now}
}

// rollbackLeap puts a republished record above any generation that etcd lost.
const rollbackLeap = 1 << 16

func (n *Node) nextGeneration() uint64 {
	switch {
	case n.memory.Record == nil:
		return 1
	case n.etcdIsBehind():
		return n.memory.Record.Generation + rollbackLeap
	}
	return n.memory.Record.Generation + 1
}

func (n *Node) sendWrite() {
	s := &n.store
	if s.write != nil && s.sent == nil && !n.before(s.writeRetry.at) {
		s.sent = s.write
		n.do(Write{s.write.Write})
	}
}

func (e Written) applyTo(n *Node) {
	s := &n.store
	settled := s.write != s.sent
	s.sent = nil
	if settled {
		return
	}
	s.writeRetry.record(n.now, e.Err, 10*time.Millisecond, 250*time.Millisecond)
	switch {
	case e.LeaseGone:
		if s.lease.ID == s.write.Lease {
			s.lease = Leased{}
		}
		// An earlier copy may have landed while the lease lived.
		if n.lead != nil {
			n.lead.doubts = append(n.lead.doubts, s.write)
		}
		s.write = nil
	case s.write.Kind == cluster.Depose:
		s.write = nil // harmless if it lands late, and not worth sending once the leader is back
	case e.Err == nil:
		s.writeRetry.at = n.now.Add(10 * time.Millisecond)
	}
}

func (e Leased) applyTo(n *Node) { n.store.lease, n.store.leasedAt = e, n.now }

// hasLease reports whether the lease will last long enough to put a key on it.
func (n *Node) hasLease() bool {
	return n.store.lease.ID != 0 && n.store.lease.Until.Sub(n.now) > n.store.settings.TTL/4
}

func (n *Node) refresh() {
	s := &n.store
	if s.refreshing.turn == 0 && !n.before(s.refreshRetry.at) {
		s.refreshing = moment{n.turn, n.now}
		n.do(Refresh{})
	}
}

func (e Refreshed) applyTo(n *Node) {
	s := &n.store
	if e.Err == nil {
		s.refreshed = moment{s.refreshing.turn, n.now}
	}
	s.refreshing = moment{}
	s.refreshRetry.record(n.now, e.Err, 50*time.Millisecond, time.Second)
}

// etcdJustAnswered reports whether a write is likely to settle at once. A
// change that can wait asks first, because while a write is unsettled the
// leader must satisfy the record both before and after it.
func (n *Node) etcdJustAnswered() bool {
	if at := n.store.refreshed.at; at != 0 && n.now.Sub(at) < n.beat() {
		return true
	}
	n.refresh()
	return false
}

// etcdIsSilent reports whether lease renewals are overdue.
func (n *Node) etcdIsSilent() bool {
	return n.now.Sub(max(n.store.leasedAt, n.store.refreshed.at, n.startedAt)) > n.store.settings.TTL/2
}

// Record returns the newest record that the node knows, or nil.
func (n *Node) Record() *cluster.Record { return n.memory.Record }
