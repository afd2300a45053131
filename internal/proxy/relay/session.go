package relay

import (
	"container/list"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// An end is one socket.
type end struct {
	fd      int
	serial  int32
	session *session
	// events are those that epoll watches for.
	events uint32
	// unsent is what the socket would not take. Until it has, the other end is not read.
	unsent []byte
	// mute says that it is read no more.
	mute bool
}

// An origin is where a session came from.
type origin struct {
	address netip.Addr
	port    Port
}

type phase uint8

const (
	// listening: for the client's greeting.
	listening phase = iota
	// held: the greeting waits for a server.
	held
	// dialing: the greeting waits for the connection, or for room in it.
	dialing
	// asking: the greeting waits for its answer.
	asking
	relaying
	closed
)

// A session is one client's connection. Until it is relayed, the client has
// had nothing from a server that binds it, so it can move to another.
type session struct {
	origin
	phase          phase
	client, server *end
	target         Server
	tie            *tie
	// awaits says that the client spoke last.
	awaits bool
	// stranger is its place in Relay.strangers; nil once admitted.
	stranger *list.Element
	// onlyCancel is set on an encrypted connection past the limit.
	onlyCancel *recordScanner
	*attempt
}

// An attempt is what a session needs only until it is relayed.
type attempt struct {
	entry *list.Element
	// received begins with the greeting, of which sent bytes have gone to the server.
	received     []byte
	greeting     greeting
	length, sent int
	negotiations int
	// due ends the phase, and giveUpAt the search for a server.
	due, giveUpAt             time.Time
	failures, hangUps, doubts int
	// refusal is the error that awaits the client's startup packet.
	refusal []byte
}

func (r *Relay) newEnd(fd int, s *session) *end {
	if fd >= len(r.ends) {
		r.ends = append(r.ends, make([]*end, fd+1-len(r.ends))...)
	}
	r.serial++
	r.ends[fd] = &end{fd: fd, serial: r.serial, session: s}
	return r.ends[fd]
}

// watch sets the events to wake for. A socket with none leaves the set, which would report its hang-up for ever.
func (r *Relay) watch(e *end, events uint32) {
	operation := unix.EPOLL_CTL_MOD
	switch {
	case events == e.events:
		return
	case e.events == 0:
		operation = unix.EPOLL_CTL_ADD
	case events == 0:
		operation = unix.EPOLL_CTL_DEL
	}
	if err := unix.EpollCtl(r.epoll, operation, e.fd, &unix.EpollEvent{Events: events, Fd: int32(e.fd), Pad: e.serial}); err != nil {
		r.warn("cannot watch a socket; see fs.epoll.max_user_watches", "error", err)
		_ = unix.Shutdown(e.fd, unix.SHUT_RDWR) // its peer must not wait for ever
		return
	}
	e.events = events
}

func (r *Relay) closeEnd(e *end) {
	if e != nil {
		r.ends[e.fd] = nil
		_ = unix.Close(e.fd)
	}
}

func (r *Relay) enter(s *session, next phase) {
	if s.phase == held {
		r.Stats.Held[s.port].Add(-1)
	}
	if s.phase = next; next == held {
		r.Stats.Held[s.port].Add(1)
	}
	if next >= relaying && s.attempt != nil {
		r.opening.Remove(s.entry)
		s.attempt = nil
	}
}

func (r *Relay) eachOpening(visit func(*session)) {
	for entry := r.opening.Front(); entry != nil; {
		s := entry.Value.(*session)
		entry = entry.Next()
		visit(s)
	}
}

func (r *Relay) close(s *session) {
	r.detach(s)
	r.closeEnd(s.client)
	r.enter(s, closed)
	if s.stranger != nil {
		r.strangers.Remove(s.stranger)
		return
	}
	r.admitted--
	r.Stats.Open[s.port].Add(-1)
}

// isLocal reports whether the client is on the proxy's own host.
func (s *session) isLocal() bool {
	own, _ := unix.Getsockname(s.client.fd) // the zero address matches nothing
	return s.address.IsLoopback() || s.address == addressOf(own)
}
