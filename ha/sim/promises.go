package sim

import (
	"fmt"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A Violation is a broken promise.
type Violation struct {
	Kind   Kind
	Detail string
}

func (v *Violation) Error() string { return string(v.Kind) + ": " + v.Detail }

// Unsafe reports whether data was harmed or put at risk, or a second writer ran.
func (v *Violation) Unsafe() bool {
	return v.Kind == lostCommit || v.Kind == untrueRecord || v.Kind == twoWriters || v.Kind == lastCopy || v.Kind == divergence
}

// A Kind says which promise was broken.
type Kind string

const (
	lostCommit       Kind = "lost commit"
	twoWriters       Kind = "two writers"
	untrueRecord     Kind = "untrue record"
	lastCopy         Kind = "last copy destroyed"
	divergence       Kind = "silent divergence"
	needlessFailover Kind = "needless failover"
	notWhole         Kind = "not whole"
	badAction        Kind = "bad action"
	badScript        Kind = "bad script"
	panicked         Kind = "panic"
)

// An audit is what clients have been told, and what the limits of the promises excuse.
type audit struct {
	violation *Violation
	// limit is a stated limit of the promises that ends the run.
	limit string
	// record is the last that etcd stored, whether or not it still does.
	record *cluster.Record
	// owed is the last commit that was acknowledged, or read on a primary.
	// Every other such commit comes before it in the log.
	owed *record
	// furthest is the highest position that a primary has written.
	furthest wal.LSN
	// reign is that of the newest primary to have taken writes.
	reign uint64
	// async says that synchronous_mode is off, or has yet to take effect again.
	async bool
	// etcdLost says that etcd has been wiped or restored. A member that has
	// booted without its volume cannot then be told from one that lost it.
	etcdLost bool
	// unfenced excuses a second writer, but no lost commit: a clock has gone
	// far wrong, or etcd dropped a lease or a key early while async.
	unfenced bool
}

func (w *world) violate(kind Kind, format string, args ...any) {
	if !w.audit.over() {
		w.audit.violation = &Violation{kind, fmt.Sprintf(format, args...)}
		w.tell(injected, "VIOLATION: %v", w.audit.violation)
	}
}

func (a *audit) over() bool { return a.violation != nil || a.limit != "" }

func (w *world) excuse(limit string) {
	w.tell(injected, "LIMIT: %s", limit)
	w.audit.limit = limit
}

func (w *world) noteRecord(record *cluster.Record) {
	if record.Store != w.etcd.id {
		return // meant for the etcd that this one was restored from
	}
	last := w.audit.record
	w.audit.async = w.audit.async || record.Mode == cluster.SyncOff
	if w.audit.record = record; last != nil && last.SystemID != record.SystemID && record.Generation == 1 {
		// Nothing tells this from the first start of a new cluster.
		w.excuse("a node that knew nothing of the cluster found etcd blank too")
	}
}

// acknowledge tells a client that its commit is durable.
func (w *world) acknowledge(s *server, commit *record) {
	a := &w.audit
	switch {
	case a.owed.holds(commit), s.async && s.reign < a.reign:
	case commit.holds(a.owed), a.async:
		a.owed = commit
	default:
		w.violate(lostCommit, "%s acknowledges a commit at %s, on a branch that lacks the one at %s", s.host, commit, a.owed)
	}
}

// check runs after every step.
func (w *world) check() {
	a, keys := &w.audit, &w.etcd.keys
	a.async = a.async || keys.Settings.Mode == cluster.SyncOff
	w.checkRecord()
	var writer *server
	for _, h := range w.hosts {
		s := h.server
		if !s.takesWrites() {
			continue
		}
		switch {
		case a.unfenced && a.async && s.reign < a.reign && h.routedWrites():
			s.reign = w.nextSerial() // it may outlast its excused successor
		case a.unfenced:
		case writer != nil:
			w.violate(twoWriters, "%s and %s both take writes", writer.host, h)
		case s.reign < a.reign:
			w.violate(twoWriters, "%s takes writes again after its successor did", h)
		}
		s.async = a.async
		a.furthest = max(a.furthest, s.data.tip.end)
		if writer = s; s.reign > a.reign {
			a.reign = s.reign
			w.checkNewWriter(s)
		}
	}
	if writer == nil || a.unfenced {
		return
	}
	for _, h := range w.hosts {
		if h != writer.host && h.routedWrites() {
			w.violate(twoWriters, "%s answers 200 on /primary while %s takes writes", h, writer.host)
		}
		if h != writer.host && h.routedLogins() {
			w.violate(twoWriters, "%s asks proxies for clients while %s takes writes", h, writer.host)
		}
	}
	if r := keys.Record; a.async && keys.Settings.Mode != cluster.SyncOff && writer.host.routedWrites() &&
		r != nil && r.Mode != cluster.SyncOff && r.Store == w.etcd.id && r.Leader.DataID == writer.data.id {
		a.async = false
	}
}

// checkRecord holds etcd's record to what it claims, since the next election
// will go by it. Data that has been lost counts as holding everything: it cannot vote.
func (w *world) checkRecord() {
	a := &w.audit
	record := w.etcd.keys.Record
	if a.async || record == nil || record != a.record || record.Store != w.etcd.id {
		return
	}
	holds := func(v cluster.Voter) bool {
		d := w.host(v.Name).data
		return !d.usable() || d.id != v.DataID || d.tip.holds(a.owed)
	}
	holders := 0
	for _, voter := range record.Quorum.Voters {
		if holds(voter) {
			holders++
		}
	}
	if holders < record.Quorum.Acks || !holds(record.Leader) {
		w.violate(untrueRecord, "the commit at %s is not on %s and %v", a.owed, record.Leader.Name, record.Quorum)
	}
}

// claimsAuthority reports whether the host's agent runs, and by its own clock still leads.
func (h *host) claimsAuthority() bool {
	a := h.agent
	return a != nil && a.runs() && h.clock() < a.status.LeadsUntil
}

// routedWrites reports whether the host answers 200 on /primary.
func (h *host) routedWrites() bool { return h.claimsAuthority() && h.agent.status.Writable }

// routedLogins reports whether the host announces that it is opening.
func (h *host) routedLogins() bool { return h.claimsAuthority() && h.agent.status.Opening }

// checkNewWriter has a client read everything the moment that it can.
func (w *world) checkNewWriter(s *server) {
	a := &w.audit
	if !s.data.tip.holds(a.owed) && !a.async {
		w.violate(lostCommit, "%s takes writes at %s without the commit at %s", s.host, s.data.tip, a.owed)
	}
	a.owed = s.data.tip.lastCommit()
}

// bestCopy returns the most of what is owed that one usable directory holds.
func (w *world) bestCopy(countReplaced bool) *record {
	var best *record
	for _, h := range w.hosts {
		copies := [...]*directory{h.data, h.unmounted}
		if w.audit.etcdLost {
			copies[1] = nil
		}
		for _, d := range copies {
			for ; d != nil; d = d.old {
				if held := d.tip.common(w.audit.owed).lastCommit(); d.usable() && !best.holds(held) {
					best = held
				}
				if !countReplaced {
					break
				}
			}
		}
	}
	return best
}

// checkCopies runs after a node has destroyed some of its data.
func (w *world) checkCopies(h *host, how string) {
	best := w.bestCopy(true)
	if best != w.audit.owed && !w.audit.async {
		w.violate(lastCopy, "by %s, %s destroys the last copy of the commit at %s", how, h, w.audit.owed)
	}
	w.audit.owed = best
}

// excuseWipe forgets the commits whose every copy was on wiped disks. Data
// that a clone replaced is no copy: it may be being deleted already.
func (w *world) excuseWipe() { w.audit.owed = w.bestCopy(false) }

// excuseUnmounted counts unmounted volumes as wiped from now on.
func (w *world) excuseUnmounted() {
	w.audit.etcdLost = true
	w.excuseWipe()
}

// excuseEarlyExpiry allows for a second writer, if only a lease stands against one.
func (a *audit) excuseEarlyExpiry() { a.unfenced = a.unfenced || a.async }
