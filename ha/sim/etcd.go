package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// An etcd is the whole etcd cluster, as one linearizable store.
type etcd struct {
	w *world
	store
	id uint64
	// initial is the bootstrap section of every host.
	initial cluster.Settings
	// down and slow count the faults in force. While slow, writes land late.
	down, slow int
	// changes orders views, across wipes too.
	changes uint64
	cached  *cluster.View
	backup  store
}

// A store is what a snapshot holds.
type store struct {
	revision int64
	// keys has no Store and no Members.
	keys    cluster.View
	members [maxHosts]struct {
		cluster.Member
		lease cluster.LeaseID
	}
	leases []*lease
}

type lease struct {
	id      cluster.LeaseID
	ttl     time.Duration
	expires time.Duration
}

func (e *etcd) serves(h *host) bool { return e.down == 0 && e.w.connected(h.index, etcdSite) }

func (e *etcd) view() *cluster.View {
	if e.cached == nil {
		e.cached = new(e.keys)
		e.cached.Store = e.id
		e.cached.Members = make([]cluster.Member, 0, len(e.w.hosts))
		for i := range e.members {
			if member := &e.members[i]; member.lease != 0 {
				e.cached.Members = append(e.cached.Members, member.Member)
			}
		}
	}
	return e.cached
}

// change begins a new revision, and returns it.
func (e *etcd) change() int64 {
	e.revision++
	e.changes++
	e.cached = nil
	e.w.after(0, nil, e.notify)
	return e.revision
}

// notify feeds the watches.
func (e *etcd) notify() {
	for _, h := range e.w.hosts {
		a := h.agent
		if a == nil || a.watched == e.changes || !e.serves(h) || h.staleWatch > 0 && a.seen != 0 {
			continue
		}
		a.watched = e.changes
		view, changes := e.view(), e.changes
		e.w.after(e.w.latency(), &a.process, func() { a.see(view, changes) })
	}
}

// apply is a compare-and-swap. It reports false if the lease that it needs is gone.
func (e *etcd) apply(by *host, write cluster.Write) bool {
	k := &e.keys
	if write.Base != k.Version {
		return true
	}
	if write.Lease != 0 && e.lease(write.Lease) == nil {
		return false
	}
	revision := e.change()
	switch write.Kind {
	case cluster.Reserve:
		k.SystemID, k.InitializeLease, k.Version.Initialize = "", write.Lease, revision
	case cluster.Lead:
		k.Leader, k.LeaderLease, k.Version.Leader = by.name, write.Lease, revision
		if write.Record.Term == write.Record.Generation {
			k.Handover = cluster.Handover{}
		}
		if k.SystemID != write.Record.SystemID {
			k.SystemID, k.InitializeLease, k.Version.Initialize = write.Record.SystemID, 0, revision
		}
		if k.Version.Config == 0 {
			k.Settings, k.Version.Config = by.settings, revision
		}
	case cluster.Resign, cluster.Depose:
		e.deleteLeaderKey()
	}
	if write.Kind == cluster.Lead || write.Kind == cluster.Resign {
		k.Record, k.SyncEdited, k.Version.Record, k.Version.Sync = write.Record, false, revision, revision
		k.Version.RecordText = fmt.Sprint(write.Record.Writer, write.Record.Generation)
		e.w.noteRecord(write.Record)
	}
	if e.w.story != nil {
		e.w.tell(happened, "etcd: %s", describeWrite(by, write))
	}
	return true
}

func (e *etcd) deleteLeaderKey() { e.keys.Leader, e.keys.LeaderLease, e.keys.Version.Leader = "", 0, 0 }

func (e *etcd) lease(id cluster.LeaseID) *lease {
	for _, l := range e.leases {
		if l.id == id {
			return l
		}
	}
	return nil
}

func (e *etcd) grant(ttl time.Duration) *lease {
	l := &lease{id: cluster.LeaseID(e.w.nextSerial()), ttl: ttl}
	e.leases = append(slices.Clip(e.leases), l) // snapshots share the slice
	e.renew(l)
	return l
}

func (e *etcd) renew(l *lease) {
	l.expires = e.w.now + l.ttl
	e.w.after(l.ttl, nil, func() {
		if e.down == 0 && l.expires <= e.w.now && e.lease(l.id) == l {
			e.revoke(l.id)
		}
	})
}

// recover gives every lease its full time again, as a new etcd leader does.
func (e *etcd) recover() {
	for _, l := range e.leases {
		e.renew(l)
	}
	e.notify()
}

func (e *etcd) revoke(id cluster.LeaseID) {
	var kept []*lease
	for _, l := range e.leases {
		if l.id != id {
			kept = append(kept, l)
		}
	}
	if len(kept) == len(e.leases) {
		return
	}
	e.leases = kept
	e.change()
	k := &e.keys
	if k.LeaderLease == id {
		e.w.tell(happened, "etcd: the leader key goes with its lease")
		e.deleteLeaderKey()
	}
	if k.InitializeLease == id {
		k.InitializeLease, k.Version.Initialize = 0, 0
	}
	for i := range e.members {
		if e.members[i].lease == id {
			e.members[i].lease = 0
		}
	}
}

// deleteKeys removes the cluster's keys. Revisions and leases carry on.
func (e *etcd) deleteKeys() {
	e.store = store{revision: e.revision, leases: e.leases, keys: cluster.View{Settings: e.keys.Settings}}
	e.change()
}

// wipe starts etcd afresh, under the same cluster ID.
func (e *etcd) wipe() {
	e.revision, e.leases = 0, nil
	e.deleteKeys()
}

// seed moves the settings made so far from /config to the hosts' own files.
func (e *etcd) seed() {
	e.initial = e.keys.Settings
	for _, h := range e.w.hosts {
		h.settings = e.initial
	}
	e.deleteKeys()
}

// restore goes back to the snapshot, under a new cluster ID.
func (e *etcd) restore() {
	e.store, e.id = e.backup, e.id+1
	e.change()
	e.recover()
}
