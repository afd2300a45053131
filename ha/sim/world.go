// Package sim runs the rules of package ha against a model of etcd, the
// network, the guard, disks and PostgreSQL, and checks the promises after every
// step. A run is a pure function of its seed or its script.
//
// It holds no copy of a rule. The model does what the real parts would do with
// the actions that it is given, however unwise they are.
package sim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

const (
	maxHosts = 5
	never    = time.Duration(math.MaxInt64)
	ms       = time.Millisecond
)

// A world is one cluster and all that surrounds it. Its time is the true time
// since it began, which no host can read.
type world struct {
	now   time.Duration
	queue queue
	// rand is nil in a scenario, where everything takes its shortest time and
	// nothing goes wrong by chance.
	rand *rand.Rand
	// rough gives delays a long tail, and lets jobs fail.
	rough bool

	hosts   []*host
	etcd    etcd
	net     network
	pooler  pooler
	audit   audit
	outages []*outage

	// serial is the source of every identity: runs, leases, directories, servers.
	serial uint64
	// moves counts the writes, saves and jobs that agents have begun, and mover began the last.
	moves int
	mover *host
	steps int
	// story is nil unless someone will read it.
	story *story
}

func newWorld(size int, random *rand.Rand) *world {
	w := &world{rand: random}
	w.etcd = etcd{w: w, id: 0xe7cd, changes: 1}
	w.etcd.keys.Settings = cluster.DefaultSettings()
	for i := range size {
		w.hosts = append(w.hosts, newHost(w, i))
	}
	return w
}

func (w *world) nextSerial() uint64 {
	w.serial++
	return w.serial
}

// host returns the host of a name, or nil.
func (w *world) host(name string) *host {
	if len(name) != 1 || int(name[0]-'a') >= len(w.hosts) {
		return nil
	}
	return w.hosts[name[0]-'a']
}

// between is how long something takes that usually takes from low to high.
func (w *world) between(low, high time.Duration) time.Duration {
	if w.rand == nil {
		return low
	}
	d := low + time.Duration(w.rand.Int64N(int64(high-low)+1))
	if w.mishap(50) {
		d *= 10
	}
	return d
}

func (w *world) oneIn(n int) bool { return w.rand != nil && w.rand.IntN(n) == 0 }

// mishap is oneIn, for bad luck that ends when the faults do.
func (w *world) mishap(n int) bool { return w.rough && w.oneIn(n) }

// A process owns events. They are dropped if it has died, and wait while it is frozen.
type process struct {
	dead   bool
	frozen int
	parked []func()
}

func (p *process) runs() bool { return !p.dead && p.frozen == 0 }

func (w *world) thaw(p *process) {
	if p.frozen--; p.frozen > 0 {
		return
	}
	for _, do := range p.parked {
		w.after(0, p, do)
	}
	p.parked = nil
}

// after schedules do. Its owner may be nil.
func (w *world) after(d time.Duration, owner *process, do func()) {
	w.queue.push(event{at: w.now + d, owner: owner, do: do})
}

// runUntil runs until done says so, a promise is broken, or limit has passed.
// It reports whether done said so. A nil done never does.
func (w *world) runUntil(limit time.Duration, done func() bool) bool {
	end := w.now + limit
	for !w.audit.over() {
		if done != nil && done() {
			return true
		}
		if !w.step(end) {
			w.now = end
			break
		}
		w.check()
	}
	return false
}

// step lets the next thing happen, unless that comes after end. The hosts'
// timers are reset too often to be worth queueing.
func (w *world) step(end time.Duration) bool {
	at := w.queue.nextAt()
	var due *host
	for _, h := range w.hosts {
		if t := h.nextTimer(); t < at {
			at, due = t, h
		}
	}
	if at > end {
		return false
	}
	w.now = max(w.now, at)
	if due != nil {
		due.fireTimer()
		return true
	}
	switch e := w.queue.pop(); {
	case e.owner == nil || e.owner.runs():
		e.do()
	case !e.owner.dead:
		e.owner.parked = append(e.owner.parked, e.do)
	}
	return true
}

type event struct {
	at    time.Duration
	order uint64
	owner *process
	do    func()
}

func (e *event) precedes(other *event) bool {
	return e.at < other.at || e.at == other.at && e.order < other.order
}

// A queue is a binary heap. That of container/heap would allocate for each event.
type queue struct {
	events []event
	pushed uint64
}

func (q *queue) nextAt() time.Duration {
	if len(q.events) == 0 {
		return never
	}
	return q.events[0].at
}

func (q *queue) push(e event) {
	q.pushed++
	e.order = q.pushed
	q.events = append(q.events, e)
	i := len(q.events) - 1
	for ; i > 0 && e.precedes(&q.events[(i-1)/2]); i = (i - 1) / 2 {
		q.events[i] = q.events[(i-1)/2]
	}
	q.events[i] = e
}

func (q *queue) pop() event {
	size := len(q.events) - 1
	first, last := q.events[0], q.events[size]
	i := 0
	for child := 1; child < size; i, child = child, 2*child+1 {
		if child+1 < size && q.events[child+1].precedes(&q.events[child]) {
			child++
		}
		if !q.events[child].precedes(&last) {
			break
		}
		q.events[i] = q.events[child]
	}
	q.events[i] = last
	q.events = q.events[:size]
	return first
}

// A story is what happened, in order, for a person to read.
type story struct{ lines []line }

type line struct {
	at   time.Duration
	kind lineKind
	text string
}

type lineKind uint8

const (
	// decided lines are what an agent would log.
	decided lineKind = iota
	// injected lines are faults and their ends.
	injected
	// happened lines are what the model did.
	happened
)

func (w *world) tell(kind lineKind, format string, args ...any) {
	if w.story != nil {
		w.story.lines = append(w.story.lines, line{w.now, kind, fmt.Sprintf(format, args...)})
	}
}

func (l line) String() string {
	return fmt.Sprintf("%9.4f %s%s", l.at.Seconds(), [...]string{"", "** ", "      "}[l.kind], l.text)
}
