package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// A fault is something that goes wrong. Schedules and scenarios share them.
type fault struct {
	name string
	// hosts is how many hosts it takes, and weight how often a schedule picks it.
	hosts, weight int
	// begin returns what ends the fault, or nil if it is over at once.
	begin func(w *world, a, b *host) (end func())
}

var faults = []fault{
	{"crash", 1, 10, func(w *world, h, _ *host) func() {
		w.perhapsTear(h)
		h.powerOff()
		return h.boot
	}},
	{"freeze", 1, 5, func(_ *world, h, _ *host) func() {
		h.freeze()
		return h.thaw
	}},
	// Promise 1 must not depend on clocks.
	{"freeze-with-clock", 1, 2, func(w *world, h, _ *host) func() {
		if h.freeze(); h.frozen && h.clockStoppedAt == 0 {
			h.clockStoppedAt, w.audit.unfenced = h.clock(), true
		}
		return h.thaw
	}},
	{"race-clock", 1, 2, func(w *world, h, _ *host) func() {
		if !h.down && !h.frozen {
			h.epoch, w.audit.unfenced = h.epoch.Add(w.between(2*time.Second, 40*time.Second)), true
			h.enforceDeadline()
			h.ask(ha.Tick{})
		}
		return nil
	}},
	{"kill-agent", 1, 8, func(_ *world, h, _ *host) func() {
		h.killAgent()
		return h.leaveUnmanaged()
	}},
	{"freeze-agent", 1, 5, func(w *world, h, _ *host) func() {
		if h.agent == nil {
			return nil
		}
		return w.freeze(&h.agent.process)
	}},
	{"stop-agent", 1, 3, func(_ *world, h, _ *host) func() {
		h.ask(ha.ExitAsked{})
		return h.leaveUnmanaged()
	}},
	{"restart-agent", 1, 3, func(_ *world, h, _ *host) func() {
		h.ask(ha.ExitAsked{KeepPostgres: true})
		return nil
	}},
	{"tag-out", 1, 1, func(_ *world, h, _ *host) func() {
		if h.tags == (cluster.Tags{}) {
			return nil
		}
		tags := h.tags
		h.retag(cluster.Tags{})
		return func() { h.retag(tags) }
	}},
	// Killing the guard has the same effect.
	{"kill-postgres", 1, 8, func(w *world, h, _ *host) func() {
		w.perhapsTear(h)
		h.killServer(false)
		return nil
	}},
	{"crash-backend", 1, 3, func(_ *world, h, _ *host) func() {
		h.killServer(true)
		return nil
	}},
	{"freeze-postgres", 1, 4, func(w *world, h, _ *host) func() {
		if h.server == nil {
			return nil
		}
		return w.freeze(&h.server.process)
	}},
	{"pause-replay", 1, 2, func(_ *world, h, _ *host) func() {
		s := h.server
		if !s.answers() || s.state != pgstate.Standby {
			return nil
		}
		s.replayPaused = true
		return func() {
			s.replayPaused = false
			s.replay()
		}
	}},
	{"trickle-wal", 1, 2, func(w *world, h, _ *host) func() { return w.raise(&h.trickle) }},
	{"slow-replay", 1, 2, func(w *world, h, _ *host) func() { return w.raise(&h.slowReplay) }},
	{"use-up-connections", 1, 2, func(w *world, h, _ *host) func() { return w.raise(&h.crowded) }},
	{"hang-jobs", 1, 1, func(w *world, h, _ *host) func() { return w.raise(&h.jobsHung) }},
	{"hang-disk", 1, 2, func(w *world, h, _ *host) func() { return w.raise(&h.diskHung) }},
	{"fill-disk", 1, 2, func(w *world, h, _ *host) func() { return w.raise(&h.diskFull) }},
	{"wipe", 1, 2, func(w *world, h, _ *host) func() {
		h.powerOff()
		h.memory, h.pauses, h.settings = ha.Memory{}, nil, w.etcd.initial
		h.emptyData()
		return h.boot
	}},
	{"boot-unmounted", 1, 1, bootUnmounted},
	{"empty-data", 1, 1, func(_ *world, h, _ *host) func() {
		h.emptyData()
		return nil
	}},
	{"corrupt-data", 1, 1, func(w *world, h, _ *host) func() {
		if h.data != nil {
			h.killServer(true)
			h.data.corrupt = true
			w.excuseWipe()
		}
		return nil
	}},
	{"recycle-wal", 1, 2, func(_ *world, h, _ *host) func() {
		if h.server.answers() {
			h.data.recycle()
		}
		return nil
	}},
	{"lose-slots", 1, 1, func(_ *world, h, _ *host) func() {
		if h.server.answers() {
			h.data.slots = [maxHosts]slot{}
			h.data.recycle()
		}
		return nil
	}},

	{"isolate", 1, 8, func(w *world, h, _ *host) func() {
		return w.raise(append(w.pathsToPeers(h), &w.net.cut[h.index][etcdSite], &w.net.cut[etcdSite][h.index])...)
	}},
	{"cut-from-peers", 1, 5, func(w *world, h, _ *host) func() { return w.raise(w.pathsToPeers(h)...) }},
	{"cut", 2, 5, func(w *world, a, b *host) func() {
		return w.raise(&w.net.cut[a.index][b.index], &w.net.cut[b.index][a.index])
	}},
	{"cut-one-way", 2, 5, func(w *world, from, to *host) func() { return w.raise(&w.net.cut[from.index][to.index]) }},
	{"cut-from-etcd", 1, 4, func(w *world, h, _ *host) func() { return w.raise(&w.net.cut[h.index][etcdSite]) }},
	{"lose-etcd-answers", 1, 4, func(w *world, h, _ *host) func() { return w.raise(&w.net.cut[etcdSite][h.index]) }},
	{"stale-watch", 1, 4, func(w *world, h, _ *host) func() { return w.raise(&h.staleWatch) }},
	{"flaky-network", 0, 4, func(w *world, _, _ *host) func() { return w.raise(&w.net.flaky) }},

	{"stop-etcd", 0, 4, func(w *world, _, _ *host) func() {
		w.etcd.down++
		return func() {
			w.etcd.down--
			w.etcd.recover()
		}
	}},
	{"delay-writes", 0, 4, func(w *world, _, _ *host) func() { return w.raise(&w.etcd.slow) }},
	{"expire-lease", 1, 4, func(w *world, h, _ *host) func() {
		if lease := w.etcd.members[h.index].lease; lease != 0 {
			w.audit.excuseEarlyExpiry()
			w.etcd.revoke(lease)
		}
		return nil
	}},
	{"delete-keys", 0, 1, func(w *world, _, _ *host) func() { return w.loseEtcd(w.etcd.deleteKeys) }},
	{"wipe-etcd", 0, 1, func(w *world, _, _ *host) func() { return w.loseEtcd(w.etcd.wipe) }},
	{"restore-etcd", 0, 2, func(w *world, _, _ *host) func() { return w.loseEtcd(w.etcd.restore) }},
	{"garble-record", 0, 1, func(w *world, _, _ *host) func() {
		w.etcd.keys.Record, w.etcd.keys.Version.Record, w.etcd.keys.Version.RecordText = nil, w.etcd.change(), "garbled"
		w.excuseUnmounted()
		return nil
	}},
	{"edit-sync", 0, 1, func(w *world, _, _ *host) func() {
		w.etcd.keys.SyncEdited, w.etcd.keys.Version.Sync = true, w.etcd.change()
		return nil
	}},
	{"delete-leader-key", 0, 1, func(w *world, _, _ *host) func() {
		w.audit.excuseEarlyExpiry()
		w.etcd.deleteLeaderKey()
		w.etcd.change()
		return nil
	}},
	{"pause", 0, 2, func(w *world, _, _ *host) func() {
		w.set("pause", "on")
		return func() { w.set("pause", "off") }
	}},
}

// An outage is a fault that has begun and not ended.
type outage struct {
	// title is the fault's name and its hosts.
	title string
	end   func()
}

func findFault(name string) *fault {
	for i := range faults {
		if faults[i].name == name {
			return &faults[i]
		}
	}
	return nil
}

func (w *world) inject(f *fault, hosts ...*host) *outage {
	title := f.name
	var on [2]*host
	for i, h := range hosts[:f.hosts] {
		title, on[i] = title+" "+h.name, h
	}
	w.tell(injected, "%s", title)
	o := &outage{title, f.begin(w, on[0], on[1])}
	if o.end != nil {
		w.outages = append(w.outages, o)
	}
	return o
}

func (w *world) heal(o *outage) {
	if at := slices.Index(w.outages, o); at >= 0 {
		w.tell(injected, "end of %s", o.title)
		w.outages = slices.Delete(w.outages, at, at+1)
		o.end()
	}
}

// healAll ends the outages whose titles have all the words, and reports whether there were any.
func (w *world) healAll(words ...string) (found bool) {
	for _, o := range slices.Clone(w.outages) {
		title := strings.Fields(o.title)
		if !slices.ContainsFunc(words, func(word string) bool { return !slices.Contains(title, word) }) {
			w.heal(o)
			found = true
		}
	}
	return found
}

func (w *world) raise(counts ...*int) (lower func()) {
	for _, count := range counts {
		*count++
	}
	return func() {
		for _, count := range counts {
			*count--
		}
		w.stir()
	}
}

func (w *world) freeze(p *process) (thaw func()) {
	p.frozen++
	return func() {
		w.thaw(p)
		w.stir()
	}
}

func (w *world) pathsToPeers(h *host) []*int {
	var paths []*int
	for _, peer := range w.hosts {
		paths = append(paths, &w.net.cut[h.index][peer.index], &w.net.cut[peer.index][h.index])
	}
	return paths
}

// bootUnmounted reboots a host with a blank disk. Mounting the real one again
// takes another reboot, and hides whatever was written meanwhile.
func bootUnmounted(w *world, h, _ *host) (mount func()) {
	if h.unmounted != nil || h.data == nil {
		return nil
	}
	h.powerOff()
	memory, settings := h.memory, h.settings
	h.unmounted, h.data, h.memory, h.settings = h.data, nil, ha.Memory{}, w.etcd.initial
	w.excuseWipe()
	h.boot()
	return func() {
		h.powerOff()
		h.data, h.unmounted, h.memory, h.settings = h.unmounted, nil, memory, settings
		w.excuseWipe()
		h.boot()
	}
}

func (w *world) loseEtcd(how func()) func() {
	w.audit.excuseEarlyExpiry()
	how()
	w.excuseUnmounted()
	return nil
}

// perhapsTear has a dying primary leave some standbys with half a record.
func (w *world) perhapsTear(dying *host) {
	for _, h := range w.hosts {
		if s := h.server; s != nil && s.receiver != nil && s.receiver.from == dying.server && w.oneIn(5) {
			s.tear()
		}
	}
}

// retag edits the host's own file, which only a new run of the agent reads.
func (h *host) retag(tags cluster.Tags) {
	h.tags = tags
	h.ask(ha.ExitAsked{KeepPostgres: true})
}

func (h *host) ask(event ha.Event) {
	if h.agent != nil {
		h.agent.send(0, event)
	}
}

func (h *host) leaveUnmanaged() (manage func()) {
	h.unmanaged++
	return func() {
		h.unmanaged--
		h.superviseAgent(time.Millisecond)
	}
}
