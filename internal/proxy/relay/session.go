package relay

import (
	"container/list"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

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
//
// The first loop always keeps tie, stranger and settled, whichever loop has the sockets.
type session struct {
	origin
	phase          phase
	client, server *end
	target         Server
	tie            *tie
	// awaits says that the client spoke last.
	awaits bool
	// querying says that the client may have something to cancel. The first loop reads it.
	querying atomic.Bool
	// reads counts towards settlingReads, and settled then points to the count that it is in.
	reads   int
	settled *int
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
	r.discharge(s)
}

// discharge takes a session that has ended off the counts.
func (r *Relay) discharge(s *session) {
	if s.settled != nil {
		*s.settled--
	}
	if s.stranger != nil {
		r.strangers.Remove(s.stranger)
		return
	}
	r.admitted--
	r.Stats.Open[s.port].Add(-1)
}

// isLocal reports whether the client is on the proxy's own host.
func (s *session) isLocal() bool {
	if s.address.IsLoopback() {
		return true
	}
	own, _ := unix.Getsockname(s.client.fd) // the zero address matches nothing
	return s.address == addressOf(own)
}
