package relay

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// acceptBatch keeps a flood of connections from stalling the sessions.
	acceptBatch  = 16
	maxStrangers = 256
	// maxHeadStarts bounds the server processes that clients can cause before they have spoken.
	maxHeadStarts = 16
	// silentGrace is how long a client has to speak before a newer one may take its place.
	silentGrace = time.Second
)

func (r *Relay) accept(port Port) {
	for range acceptBatch {
		if r.strangers.Len() >= maxStrangers && time.Since(r.crowdedAt) < silentGrace {
			r.rest() // these may have been queued too early for the kernel to give them their grace
			return
		}
		switch fd, from, errno := accept(r.listeners[port].fd); errno {
		case 0:
			r.welcome(fd, origin{from, port})
		case unix.EAGAIN:
			if port == Primary && r.strangers.Len() == 0 && !r.crowdedAt.IsZero() {
				r.crowdedAt = time.Time{}
				deferAccept(r.listeners[Primary].fd, 0)
			}
			return
		default:
			r.warn("cannot accept a connection", "error", errno)
			r.rest()
			return
		}
	}
}

// rest turns the listeners off until the next tick.
func (r *Relay) rest() {
	r.resting = true
	_ = r.watchListeners(0) // one that stays on is merely tried sooner
}

func (r *Relay) watchListeners(events uint32) error {
	for _, listener := range r.listeners {
		if err := r.control(listener, events); err != nil {
			return err
		}
	}
	return nil
}

func (r *Relay) welcome(fd int, from origin) {
	if r.strangers.Len() >= maxStrangers {
		r.close(r.strangers.Front().Value.(*session))
	}
	r.Stats.Accepted[from.port].Add(1)
	s := &session{origin: from, attempt: &attempt{due: time.Now().Add(greetingPatience)}}
	s.client, s.entry, s.stranger = r.newEnd(fd, s), r.opening.PushBack(s), r.strangers.PushBack(s)
	r.watch(s.client, unix.EPOLLIN)
	r.hearClient(s)
	switch {
	case s.phase != listening || len(s.received) > 0 || s.greeting != incomplete:
	case r.strangers.Len() <= maxHeadStarts:
		r.giveHeadStart(s)
	case r.crowdedAt.IsZero():
		// Until the crowd has gone, the kernel keeps those who have yet to speak.
		r.crowdedAt = time.Now()
		deferAccept(r.listeners[Primary].fd, silentGrace)
	}
}

// giveHeadStart dials the primary for a client that has yet to speak, so that the server
// forks meanwhile. It is sent nothing until the greeting has been judged like any other.
// The replica port cannot do this, since there the greeting decides on the server.
func (r *Relay) giveHeadStart(s *session) {
	leader, room := r.routes.Leader, r.admitted+r.strangers.Len() <= r.options.MaxConnections
	if s.port != Primary || !r.routes.Open || !room || !r.admits(leader, s) {
		return
	}
	if fd, err := dial(leader.Address); err == nil { // else it is tried again, and told of, after the greeting
		r.attach(s, leader)
		s.server = r.newEnd(fd, s)
	}
}
