package relay

import (
	"runtime"
	"slices"
)

const (
	// maxLoops bounds the descriptors and threads taken on a very large host.
	maxLoops = 16
	// settlingReads is when a session has shown that it is worth moving. One that
	// ends sooner, or stays idle, never wakes a second thread.
	settlingReads = 32
)

// processors is read before Run raises it.
var processors = runtime.GOMAXPROCS(0)

// addForwarder adds a loop that only forwards.
func (r *Relay) addForwarder() error {
	l, err := newLoop(&r.Stats, r.warn)
	if err != nil {
		return err
	}
	l.handle = l.forward
	l.close = func(s *session) {
		l.closeEnd(s.client)
		l.closeEnd(s.server)
		s.phase = closed
		r.post(func() {
			r.unload(s)
			r.discharge(s)
		})
	}
	r.loops, r.settled = append(r.loops, l), append(r.settled, 0)
	return nil
}

// run is a forwarder's goroutine.
func (l *loop) run() {
	for !l.stopped {
		l.serve(forever)
	}
}

// settle gives a session, for good, to the loop that has been given the fewest.
// It goes by the same post as the routes, and so misses no change of them.
func (r *Relay) settle(s *session) {
	home := slices.Index(r.settled, slices.Min(r.settled))
	s.settled = &r.settled[home]
	*s.settled++
	to := r.loops[home]
	if to == r.loop || !r.watch(s.client, 0) || !r.watch(s.server, 0) {
		return
	}
	r.ends[s.client.fd], r.ends[s.server.fd] = nil, nil
	to.post(func() {
		to.take(s.client)
		to.take(s.server)
		to.pace(s)
	})
}
