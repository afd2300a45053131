package sim

import (
	"fmt"
	"time"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

const etcdTimeout = 2 * time.Second

// see delivers a view, unless a later one has been.
func (a *agent) see(view *cluster.View, changes uint64) {
	if changes > a.seen {
		a.seen = changes
		if view.Version.Config == 0 {
			view = new(*view)
			view.Settings = a.host.settings
		}
		a.host.settings = view.Settings
		a.step(ha.Viewed{View: view})
		if _, listed := view.Member(a.host.name); a.renewAt != 0 && !a.dead && (!listed || view.Settings.TTL != a.leaseTTL) {
			a.keepLease()
		}
	}
}

// call makes a request of etcd. It may be served after the caller has given up
// or died. Either answered or timedOut follows.
func (a *agent) call(delay time.Duration, serve, answered, timedOut func()) {
	w, e := a.w, &a.w.etcd
	giveUpAt := w.now + etcdTimeout
	giveUp := func() { w.after(max(giveUpAt-w.now, 0), &a.process, timedOut) }
	if e.down > 0 || !w.reaches(a.host.index, etcdSite) {
		giveUp()
		return
	}
	late := delay >= etcdTimeout
	if late {
		giveUp()
	}
	id := e.id
	w.after(delay, nil, func() {
		served := e.down == 0 && e.id == id
		if served {
			serve()
		}
		back := w.latency()
		switch {
		case late:
		case served && w.reaches(etcdSite, a.host.index) && w.now+back < giveUpAt:
			w.after(back, &a.process, answered)
		default:
			giveUp()
		}
	})
}

func (a *agent) write(write cluster.Write) {
	a.begin(&a.underWay.write, "write")
	w, e := a.w, &a.w.etcd
	delay := w.latency() + w.between(ms, 5*ms)
	if e.slow > 0 && !w.oneIn(3) {
		delay = w.between(etcdTimeout/4, 4*etcdTimeout)
	}
	var view *cluster.View
	var changes uint64
	var leaseLives bool
	a.call(delay, func() {
		leaseLives = e.apply(a.host, write)
		view, changes = e.view(), e.changes
	}, func() {
		if !leaseLives {
			a.end(&a.underWay.write, ha.Written{Err: errLeaseGone, LeaseGone: true})
			return
		}
		a.see(view, changes)
		a.end(&a.underWay.write, ha.Written{})
	}, func() { a.end(&a.underWay.write, ha.Written{Err: errTimeout}) })
}

func (a *agent) refresh() {
	a.begin(&a.underWay.refresh, "refresh")
	var view *cluster.View
	var changes uint64
	a.call(a.w.latency(), func() { view, changes = a.w.etcd.view(), a.w.etcd.changes }, func() {
		a.see(view, changes)
		a.end(&a.underWay.refresh, ha.Refreshed{})
	}, func() { a.end(&a.underWay.refresh, ha.Refreshed{Err: errTimeout}) })
}

// keepLease renews the lease or gets a new one, if it is gone or ttl has changed, and
// publishes the member key on it.
func (a *agent) keepLease() {
	w, e, h := a.w, &a.w.etcd, a.host
	sentAt, settings := h.clock(), h.settings
	a.renewAt = 0
	var l *lease
	a.call(w.latency(), func() {
		if a.lease == 0 || a.leaseTTL != settings.TTL {
			l = e.grant(settings.TTL)
		} else if l = e.lease(a.lease); l != nil {
			e.renew(l)
		}
		if l != nil {
			a.publish(l.id)
		}
	}, func() {
		if l == nil {
			a.lease = 0
			a.step(ha.Leased{})
			w.after(0, &a.process, a.keepLease)
			return
		}
		a.lease, a.leaseTTL = l.id, l.ttl
		a.step(ha.Leased{ID: l.id, Until: sentAt.Add(l.ttl)})
		renewAt := w.now + settings.LoopWait
		a.renewAt = renewAt
		w.after(settings.LoopWait, &a.process, func() {
			if a.renewAt == renewAt {
				a.keepLease()
			}
		})
	}, a.keepLease)
}

// keepMemberKey publishes news without waiting for the next renewal.
func (a *agent) keepMemberKey() {
	e := &a.w.etcd
	if key := &e.members[a.host.index]; a.publishing || a.lease == 0 || key.lease == a.lease && key.Role == a.status.Role {
		return
	}
	a.publishing = true
	done := func() { a.w.after(50*ms, &a.process, func() { a.publishing = false }) }
	a.call(50*ms, func() {
		if e.lease(a.lease) != nil {
			a.publish(a.lease)
		}
	}, done, done)
}

func (a *agent) publish(lease cluster.LeaseID) {
	e, h := &a.w.etcd, a.host
	if key := &e.members[h.index]; key.lease != lease || key.Role != a.status.Role || key.State != a.status.State {
		key.lease = lease
		key.Member = cluster.Member{
			Name: h.name, APIURL: "http://" + h.name, ConnURL: "postgres://" + h.name,
			Role: a.status.Role, State: a.status.State, Agent: agentStatus,
		}
		e.change()
	}
	if flushed := a.status.Postgres.Flushed; a.status.Writable && flushed != e.keys.Optime {
		e.keys.Optime = flushed
		e.change()
	}
}

func describeWrite(by *host, write cluster.Write) string {
	text := by.name + [...]string{
		cluster.Reserve: " reserves the cluster", cluster.Lead: " leads", cluster.Resign: " resigns", cluster.Depose: " deposes the leader",
	}[write.Kind]
	if write.Lease != 0 {
		text += " on its lease"
	}
	if r := write.Record; r != nil {
		text += fmt.Sprintf(": generation %d, term %d, leader %v, branch %v, mode %s, quorum %d of %v, hold %s, paused %t, release %+v",
			r.Generation, r.Term, r.Leader, r.Branch, r.Mode, r.Quorum.Acks, r.Quorum.Voters, r.Hold, r.Paused, r.Release)
	}
	return text
}
