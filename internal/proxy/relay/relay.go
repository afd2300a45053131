// Package relay carries PostgreSQL connections to the servers that it is told of.
//
// Its loops serve sockets from epoll sets, with one read and one write for each
// message. The first loop opens every session, so it alone keeps the limit and
// chooses servers; it then shares the busy ones out. One loop owns a session at a time.
//
// It reads only a connection's first packets, so TLS passes through. It knows
// nothing of members, terms or etcd.
package relay

import (
	"cmp"
	"container/list"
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
	// tick is how often connections that are not yet relayed are looked at.
	tick = 10 * time.Millisecond

	// spareDescriptors are for strangers, cancel requests, the loops, the members' streams and HTTP.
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
	// Loops is how many goroutines forward; zero for one to each processor.
	Loops int
	Log   hclog.Logger
}

// A Relay is the two ports and their sessions.
type Relay struct {
	// Bound has the address of each Port.
	Bound [2]netip.AddrPort
	Stats Stats

	options Options
	offered atomic.Pointer[Routes]
	cancels chan struct{}
	// loops begins with the first.
	loops    []*loop
	warnMu   sync.Mutex
	warnedAt map[string]time.Time

	// The rest belongs to the first loop.
	*loop
	// listeners is nil once the relay drains, which it does until stopAt.
	listeners []*end
	stopAt    time.Time
	// settled counts each loop's busy sessions.
	settled []int
	routes  *Routes
	// opening are the sessions not yet relayed, and strangers those that do not count towards the limit, oldest first.
	opening, strangers list.List
	admitted           int
	loads              map[Server]*load
	ties               map[origin]*tie
	turn               int
	nextTick           time.Time
	// resting says that the listeners are off until the next tick.
	resting bool
	// crowdedAt is since when many clients have yet to speak; zero if few have.
	crowdedAt time.Time
}

// Listen opens the ports. Connections wait in the kernel until Run.
func Listen(options Options) (_ *Relay, err error) {
	if options.MaxConnections, err = connectionLimit(options.MaxConnections); err != nil {
		return nil, err
	}
	r := &Relay{
		options: options, cancels: make(chan struct{}, maxCancels), routes: &Routes{},
		loads: map[Server]*load{}, ties: map[origin]*tie{}, warnedAt: map[string]time.Time{},
	}
	r.offered.Store(r.routes)
	if r.loop, err = newLoop(&r.Stats, r.warn); err != nil {
		return nil, err
	}
	r.loop.handle, r.loop.close = r.handle, r.close
	r.loops, r.settled = []*loop{r.loop}, []int{0}
	defer func() {
		if err != nil {
			r.release()
		}
	}()
	for len(r.loops) < min(cmp.Or(options.Loops, processors), maxLoops) {
		if err := r.addForwarder(); err != nil {
			return nil, err
		}
	}
	for port, address := range options.Listen {
		var fd int
		if fd, r.Bound[port], err = listen(address); err != nil {
			return nil, fmt.Errorf("cannot open the %v port: %w; free the address, or change --%[1]v-listen", Port(port), err)
		}
		r.listeners = append(r.listeners, r.newEnd(fd, nil))
	}
	deferAccept(r.listeners[Replica].fd, silentGrace)
	if err := r.watchListeners(unix.EPOLLIN); err != nil {
		return nil, fmt.Errorf("cannot watch the ports: %w; see fs.epoll.max_user_watches", err)
	}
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
	r.post(func() {
		if latest := r.offered.Load(); latest != r.routes {
			r.reroute(latest)
		}
	})
}

// Routes returns the latest routes.
func (r *Relay) Routes() *Routes { return r.offered.Load() }

// Drain closes the ports, and has Run return once the sessions have ended or patience has run out.
func (r *Relay) Drain(patience time.Duration) {
	stopAt := time.Now().Add(patience)
	r.post(func() {
		for _, listener := range r.listeners {
			r.closeEnd(listener)
		}
		r.listeners, r.stopAt = nil, stopAt
	})
}

// Traffic returns how many bytes have passed through a port.
func (r *Relay) Traffic(port Port) (fromClients, fromServers int64) {
	for _, l := range r.loops {
		fromClients += l.fromClients[port].Load()
		fromServers += l.fromServers[port].Load()
	}
	return fromClients, fromServers
}

// Run serves until it has drained.
func (r *Relay) Run() {
	defer r.release()
	// Each busy loop keeps a processor to itself. Unless the number is set, the runtime lowers it with the CPU limit.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), len(r.loops)+1))
	var forwarders sync.WaitGroup
	defer forwarders.Wait()
	for _, l := range r.loops[1:] {
		forwarders.Go(l.run)
		defer l.post(func() { l.stopped = true })
	}
	for r.readMail(); ; {
		switch {
		case r.opening.Len() == 0 && !r.resting && r.listeners != nil:
			r.serve(forever)
		case r.keepTime():
			r.serve(tick)
		default:
			return
		}
	}
}

func (r *Relay) handle(e *end, events uint32) {
	switch s := e.session; {
	case s == nil && e == r.listeners[Primary]:
		r.accept(Primary)
	case s == nil:
		r.accept(Replica)
	case s.phase == relaying:
		r.forward(e, events)
		r.closeUnwatched()
		if s.reads++; s.reads >= settlingReads && s.settled == nil && s.phase == relaying && s.stranger == nil {
			r.settle(s)
		}
	case e == s.client:
		r.hearClient(s)
	default:
		r.hearServer(s)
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
		err := r.watchListeners(unix.EPOLLIN)
		if r.resting = err != nil; r.resting {
			r.warn("cannot watch the ports; see fs.epoll.max_user_watches", "error", err)
		}
	}
	r.eachOpening(func(s *session) { r.checkTime(s, now) })
	r.closeUnwatched()
	return r.listeners != nil || r.admitted+r.strangers.Len()+len(r.cancels) > 0 && now.Before(r.stopAt)
}

// warn logs each message at most once in ten seconds, since clients can cause it at will.
func (r *Relay) warn(message string, args ...any) {
	r.warnMu.Lock()
	defer r.warnMu.Unlock()
	if time.Since(r.warnedAt[message]) > 10*time.Second {
		r.warnedAt[message] = time.Now()
		r.options.Log.Warn(message, args...)
	}
}

func (r *Relay) release() {
	for _, l := range r.loops {
		l.release()
	}
}
