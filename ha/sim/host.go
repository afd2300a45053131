package sim

import (
	"time"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// A host is one machine: a clock, a disk, a guard, and perhaps an agent and a server.
type host struct {
	w     *world
	index int
	name  string
	tags  cluster.Tags
	// hooked says that it has a pre_promote and a before_stop script.
	hooked bool
	// watched says that it requires a watchdog.
	watched bool
	// pooled says that it pauses PgBouncer, and pauses are those on its disk.
	pooled bool
	pauses []ha.Pause

	down, frozen bool
	// clockStoppedAt is set if the clock is frozen with the host.
	clockStoppedAt mono.Instant
	// The clock read epoch when the world began, and gains drift parts in a thousand.
	epoch mono.Instant
	drift time.Duration

	data   *directory
	memory ha.Memory
	// unmounted is the data on a volume that the host has booted without.
	unmounted *directory
	// settings are the last that it saw, and stand in for an absent /config.
	settings cluster.Settings
	// The faults in force on the disk and on the view of etcd.
	diskHung, diskFull, staleWatch, slowReplay int
	// jobsHung keeps every job from getting on, as a disk that hangs even reads would.
	jobsHung int
	// trickle lets one WAL record in each second.
	trickle int
	// crowded leaves no connection for the agent.
	crowded int

	agent  *agent
	server *server
	// childCrashed is how the last server ended.
	childCrashed bool
	// lastStandbyList is in the configuration file that a stopped server leaves.
	lastStandbyList string
	// doomedJob is the kind of job that a scenario makes fail next.
	doomedJob string
	// walDelay is how much longer WAL takes to get here, while faults last.
	walDelay time.Duration
	// unmanaged keeps the service manager from restarting the agent.
	unmanaged int

	// deadline is the guard's, and guardAt when it will next act on it.
	deadline mono.Instant
	guardAt  time.Duration
}

func newHost(w *world, index int) *host {
	return &host{
		w: w, index: index, name: string(rune('a' + index)), down: true, guardAt: never,
		tags: cluster.Tags{FailoverPriority: 1, SyncPriority: 1},
	}
}

func (h *host) String() string { return h.name }

func (h *host) clockAt(t time.Duration) mono.Instant { return h.epoch.Add(t + t*h.drift/1000) }

func (h *host) clock() mono.Instant { return h.clockAt(h.w.now) }

// when returns the true time at which the host's clock reaches an instant.
func (h *host) when(instant mono.Instant) time.Duration {
	if instant >= mono.Forever {
		return never
	}
	t := max(instant.Sub(h.epoch), 0) * 1000 / (1000 + h.drift)
	for h.clockAt(t) < instant {
		t++
	}
	return t
}

func (h *host) nextTimer() time.Duration {
	switch {
	case h.frozen:
		return never
	case h.agent != nil && h.agent.runs():
		return min(h.guardAt, h.agent.wakeAt)
	}
	return h.guardAt
}

func (h *host) fireTimer() {
	if h.guardAt <= h.w.now {
		h.enforceDeadline()
	} else {
		h.agent.step(ha.Tick{})
	}
}

func (h *host) boot() {
	if !h.down {
		return
	}
	h.down, h.childCrashed = false, false
	h.epoch = mono.Instant(time.Duration(h.index+1) * time.Hour)
	if random := h.w.rand; random != nil {
		h.epoch = mono.Instant(time.Minute + time.Duration(random.Int64N(int64(time.Hour))) - h.w.now*98/100)
		h.drift = time.Duration(random.IntN(3)-1) * 20
	}
	h.setDeadline(mono.Forever)
	h.startAgent()
	h.w.stir()
}

// powerOff ends every process, and tells no peer.
func (h *host) powerOff() {
	h.down, h.frozen, h.clockStoppedAt, h.guardAt = true, false, 0, never
	h.killAgent()
	h.killServer(false)
}

func (h *host) freeze() {
	if h.frozen || h.down {
		return
	}
	h.frozen = true
	if h.agent != nil {
		h.agent.frozen++
	}
	if h.server != nil {
		h.server.frozen++
	}
}

// thaw lets a client commit before the guard has had time to act.
func (h *host) thaw() {
	if !h.frozen {
		return
	}
	h.frozen = false
	if h.clockStoppedAt != 0 {
		h.epoch, h.clockStoppedAt = h.epoch.Add(h.clockStoppedAt.Sub(h.clock())), 0
	}
	if h.agent != nil {
		h.w.thaw(&h.agent.process)
	}
	if s := h.server; s != nil {
		h.w.thaw(&s.process)
		s.commit(recordSize)
	}
	h.enforceDeadline()
	h.w.stir()
}

func (h *host) setDeadline(until mono.Instant) {
	h.deadline = until
	h.enforceDeadline()
}

// enforceDeadline is the guard.
func (h *host) enforceDeadline() {
	s, now := h.server, h.clock()
	h.guardAt = never
	switch {
	case s == nil:
	case now < h.deadline:
		h.guardAt = h.when(h.deadline)
		if s.suspendedAt != 0 {
			h.w.tell(happened, "%s: the guard resumes PostgreSQL", h)
			s.suspendedAt = 0
			h.w.thaw(&s.process)
			h.w.stirReplication()
		}
	case s.suspendedAt == 0:
		h.w.tell(happened, "%s: the guard suspends PostgreSQL", h)
		s.suspendedAt = now
		s.frozen++
		fallthrough
	case now.Sub(s.suspendedAt) < ha.GuardGrace:
		h.guardAt = h.when(s.suspendedAt.Add(ha.GuardGrace))
	default:
		h.w.tell(happened, "%s: the guard kills PostgreSQL", h)
		h.killServer(false)
	}
}

func (h *host) killAgent() {
	if h.agent != nil {
		h.agent.dead = true
		h.agent = nil
	}
}

// superviseAgent is the service manager, which restarts an agent that has ended.
func (h *host) superviseAgent(delay time.Duration) {
	h.w.after(delay, nil, func() {
		switch {
		case h.frozen:
			h.superviseAgent(time.Second)
		case h.unmanaged == 0 && !h.down && h.agent == nil:
			h.startAgent()
		}
	})
}

func (h *host) killServer(childCrashed bool) {
	s := h.server
	if s == nil {
		return
	}
	h.w.tell(happened, "%s: PostgreSQL is gone; its WAL ends at %s", h, s.data.tip)
	s.dead, h.lastStandbyList = true, s.setup.StandbyList
	h.server, h.childCrashed, h.guardAt = nil, childCrashed, never
	if s.receiver != nil {
		s.disconnect()
	}
	if a := h.agent; a != nil {
		a.send(h.w.between(ms/2, 3*ms), ha.Exited{})
	}
	h.w.stirReplication()
}

// emptyData loses the data directory, and with it the server.
func (h *host) emptyData() {
	h.killServer(true)
	h.data = nil
	h.w.excuseWipe()
}
