// Package relay carries PostgreSQL connections to the servers that it is told of.
//
// One goroutine serves every socket from an epoll set, with one read and one
// write for each message. It reads only a connection's first packets, so TLS
// passes through. It knows nothing of members, terms or etcd.
package relay

import (
	"container/list"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"
)

const (
	bufferBytes = 64 << 10
	// tick is how often connections that are not yet relayed are looked at.
	tick = 10 * time.Millisecond
	// longestRawWait bounds a wait that the runtime fails to interrupt.
	longestRawWait = 100 * time.Millisecond
	// acceptBatch keeps a flood of connections from stalling the sessions.
	acceptBatch = 16

	// spareDescriptors are for strangers, cancel requests, the members' streams and HTTP.
	spareDescriptors = 768
	// usualMaxConnections applies if the limit on open files allows it.
	usualMaxConnections = 10000
)

// Options configure a Relay.
type Options struct {
	// Listen has an address for each Port.
	Listen [2]string
	// MaxConnections is for both ports together; zero for the usual limit.
	MaxConnections int
	// Hold is how long a new connection waits for a server.
	Hold time.Duration
	// NoAffinity spreads one client's encrypted sessions too.
	NoAffinity bool
	Log        hclog.Logger
}

// A Relay is the two ports and their sessions.
type Relay struct {
	// Bound has the address of each Port.
	Bound [2]netip.AddrPort
	Stats Stats

	options Options
	offered atomic.Pointer[Routes]
	// stopAt is set once the relay is to drain.
	stopAt  atomic.Pointer[time.Time]
	cancels chan struct{}

	// bell wakes the loop; it is negative once closed.
	bellMu sync.Mutex
	bell   int

	// The rest belongs to the loop.
	epoll     int
	listeners []*end
	// ends are by descriptor.
	ends   []*end
	serial int32
	buffer []byte
	routes *Routes
	// opening are the sessions not yet relayed, and strangers those that do not count towards the limit, oldest first.
	opening, strangers list.List
	admitted           int
	loads              map[Server]*load
	ties               map[origin]*tie
	turn               int
	nextTick           time.Time
	// resting says that the listeners are off until the next tick.
	resting  bool
	warnedAt map[string]time.Time
}

// Listen opens the ports. Connections wait in the kernel until Run.
func Listen(options Options) (_ *Relay, err error) {
	if options.MaxConnections, err = connectionLimit(options.MaxConnections); err != nil {
		return nil, err
	}
	r := &Relay{
		options: options, cancels: make(chan struct{}, maxCancels), buffer: make([]byte, bufferBytes), routes: &Routes{},
		loads: map[Server]*load{}, ties: map[origin]*tie{}, warnedAt: map[string]time.Time{}, bell: -1,
	}
	r.offered.Store(r.routes)
	if r.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			r.release()
		}
	}()
	if r.bell, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return nil, err
	}
	r.watch(r.newEnd(r.bell, nil), unix.EPOLLIN)
	for port, address := range options.Listen {
		var fd int
		if fd, r.Bound[port], err = listen(address); err != nil {
			return nil, fmt.Errorf("cannot open the %v port: %w; free the address, or change --%[1]v-listen", Port(port), err)
		}
		r.listeners = append(r.listeners, r.newEnd(fd, nil))
	}
	r.watchListeners(unix.EPOLLIN)
	return r, nil
}

func connectionLimit(asked int) (int, error) {
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return 0, err
	}
	room := (int(min(files.Cur, 1<<30)) - spareDescriptors) / 2
	if need := max(asked, 1); need > room {
		return 0, fmt.Errorf("%d connections need %d open files, but the limit is %d; raise it (ulimit -n, or LimitNOFILE), or lower --max-connections",
			need, 2*uint64(need)+spareDescriptors, files.Cur)
	}
	if asked == 0 {
		return min(room, usualMaxConnections), nil
	}
	return asked, nil
}

// MaxConnections is the limit in force.
func (r *Relay) MaxConnections() int { return r.options.MaxConnections }

// Route replaces the routes. It does not block.
func (r *Relay) Route(routes *Routes) {
	r.offered.Store(routes)
	r.ring()
}

// Routes returns the latest routes.
func (r *Relay) Routes() *Routes { return r.offered.Load() }

// Drain closes the ports, and has Run return once the sessions have ended or patience has run out.
func (r *Relay) Drain(patience time.Duration) {
	r.stopAt.Store(new(time.Now().Add(patience)))
	r.ring()
}

func (r *Relay) ring() {
	r.bellMu.Lock()
	defer r.bellMu.Unlock()
	if r.bell >= 0 {
		_, _ = unix.Write(r.bell, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // fails only if it is ringing already
	}
}

// Run serves until it has drained.
func (r *Relay) Run() {
	defer r.release()
	if runtime.GOMAXPROCS(0) < 2 {
		runtime.GOMAXPROCS(2) // a busy loop keeps one to itself
	}
	r.takeOrders()
	events := make([]unix.EpollEvent, 256)
	for n := 0; ; {
		timed := r.opening.Len() > 0 || r.resting || r.listeners == nil
		if timed && !r.keepTime() {
			return
		}
		n = r.await(events, timed, n > 0)
		for _, event := range events[:n] {
			// A descriptor may have been closed, and even reused, earlier in the batch.
			if e := r.ends[event.Fd]; e != nil && e.serial == event.Pad {
				r.handle(e, event.Events)
			}
		}
	}
}

func (r *Relay) await(events []unix.EpollEvent, timed, busy bool) int {
	timeout := -time.Millisecond
	switch {
	case timed:
		timeout = tick
	case busy:
		timeout = longestRawWait
	}
	if busy {
		return awaitRaw(r.epoll, events, int(timeout.Milliseconds()))
	}
	n, _ := unix.EpollWait(r.epoll, events, int(timeout.Milliseconds())) // fails only when interrupted
	return max(n, 0)
}

func (r *Relay) handle(e *end, events uint32) {
	switch s := e.session; {
	case s != nil && s.phase == relaying:
		r.forward(e, events)
	case s != nil && e == s.client:
		r.hearClient(s)
	case s != nil:
		r.hearServer(s)
	case e == r.ends[r.bell]:
		_, _ = unix.Read(e.fd, r.buffer[:8])
		r.takeOrders()
	case e == r.listeners[Primary]:
		r.accept(Primary)
	default:
		r.accept(Replica)
	}
}

func (r *Relay) takeOrders() {
	if routes := r.offered.Load(); routes != r.routes {
		r.reroute(routes)
	}
	if r.stopAt.Load() != nil {
		for _, listener := range r.listeners {
			r.closeEnd(listener)
		}
		r.listeners = nil
	}
}

// keepTime reports whether the relay should go on.
func (r *Relay) keepTime() bool {
	now := time.Now()
	if now.Before(r.nextTick) {
		return true
	}
	r.nextTick = now.Add(tick)
	if r.resting {
		r.resting = false
		r.watchListeners(unix.EPOLLIN)
	}
	r.eachOpening(func(s *session) { r.checkTime(s, now) })
	return r.listeners != nil || r.admitted+r.strangers.Len()+len(r.cancels) > 0 && now.Before(*r.stopAt.Load())
}

func (r *Relay) accept(port Port) {
	for range acceptBatch {
		fd, from, err := unix.Accept4(r.listeners[port].fd, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return
		case err != nil:
			r.warn("cannot accept a connection", "error", err)
			r.resting = true
			r.watchListeners(0)
			return
		}
		r.welcome(fd, origin{addressOf(from), port})
	}
}

func (r *Relay) watchListeners(events uint32) {
	for _, listener := range r.listeners {
		r.watch(listener, events)
	}
}

// warn logs each message at most once in ten seconds, since clients can cause it at will.
func (r *Relay) warn(message string, args ...any) {
	if time.Since(r.warnedAt[message]) > 10*time.Second {
		r.warnedAt[message] = time.Now()
		r.options.Log.Warn(message, args...)
	}
}

func (r *Relay) release() {
	r.bellMu.Lock()
	defer r.bellMu.Unlock()
	r.bell = -1
	for _, e := range r.ends {
		r.closeEnd(e)
	}
	_ = unix.Close(r.epoll)
}
