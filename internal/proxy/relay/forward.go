package relay

import (
	"bytes"

	"golang.org/x/sys/unix"
)

func (s *session) other(e *end) *end {
	if e == s.client {
		return s.server
	}
	return s.client
}

// forward serves one socket of a session that is relayed.
func (l *loop) forward(e *end, events uint32) {
	s := e.session
	if e.unsent != nil && events&^unix.EPOLLIN != 0 {
		l.deliver(e, e.unsent)
	}
	if s.phase == relaying && e.events&unix.EPOLLIN != 0 && events&^unix.EPOLLOUT != 0 {
		switch n, errno := receive(e.fd, l.buffer); {
		case errno == unix.EAGAIN:
		case n > 0:
			l.pass(e, l.buffer[:n])
		case errno == 0 && e == s.client:
			// The client may still want the answers to what it has sent.
			e.mute = true
			endWrites(s.server.fd) // a failure shows when the server is read
		default:
			l.close(s)
		}
	}
	l.pace(s)
}

// pass sends on what came from one end.
func (l *loop) pass(from *end, data []byte) {
	s := from.session
	if s.awaits = from == s.client; s.awaits {
		s.querying.Store(true) // before the server can act on it
		l.fromClients[s.port].Add(int64(len(data)))
	} else {
		l.fromServers[s.port].Add(int64(len(data)))
	}
	if s.onlyCancel == nil || l.mayBeCancel(s, data) {
		l.deliver(s.other(from), data)
	}
}

func (l *loop) deliver(to *end, data []byte) {
	switch n, ok := send(to.fd, data); {
	case !ok && to == to.session.client:
		l.close(to.session)
	case !ok:
		// The server's last words, which say why it hung up, may not have been read yet.
		to.unsent, to.session.client.mute = nil, true
	case n == len(data):
		to.unsent = nil
	case to.unsent == nil:
		to.unsent = bytes.Clone(data[n:])
	default:
		to.unsent = data[n:]
	}
}

// pace has each end read only as fast as the other takes.
func (l *loop) pace(s *session) {
	if s.phase != relaying {
		return
	}
	s.querying.Store(s.awaits || s.client.unsent != nil)
	for _, e := range [...]*end{s.client, s.server} {
		var events uint32
		if !e.mute && s.other(e).unsent == nil {
			events = unix.EPOLLIN
		}
		if e.unsent != nil {
			events |= unix.EPOLLOUT
		}
		l.watch(e, events)
	}
}
