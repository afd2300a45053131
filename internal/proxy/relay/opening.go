package relay

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

const (
	greetingPatience = 10 * time.Second
	dialPatience     = 2 * time.Second
	longestRetryWait = 250 * time.Millisecond
	// maxHangUps ends the retries for a greeting that servers close on without a word.
	maxHangUps = 3
	// maxNegotiations is one for TLS and one for GSSAPI.
	maxNegotiations = 2
	// longestHello bounds what is kept of a direct TLS connection until a server answers.
	longestHello = 64 << 10
)

func (r *Relay) hearClient(s *session) {
	n, errno := receive(s.client.fd, r.buffer[:longestGreeting])
	switch {
	case errno == unix.EAGAIN:
		return
	case n <= 0:
		r.close(s)
		return
	}
	if s.received = append(s.received, r.buffer[:n]...); s.phase == listening {
		r.readGreeting(s)
	} else if s.greeting == directTLS && len(s.received) <= longestHello {
		// A handshake's first message may come in parts, and no server answers before it has them all.
		if s.length = len(s.received); s.phase == asking {
			r.enter(s, dialing)
			r.sendGreeting(s)
		}
	}
	if s.phase > listening && s.phase < relaying && len(s.received) > s.length {
		// What follows the greeting stays unsent until that is answered, so a retry repeats no query.
		r.watch(s.client, 0)
	}
}

func (r *Relay) readGreeting(s *session) {
	if s.greeting, s.length = parseGreeting(s.received); s.greeting.negotiates() {
		s.negotiations++
	}
	switch {
	case s.greeting == incomplete:
	case s.greeting == malformed || s.negotiations > maxNegotiations:
		r.refuse(s, BadGreeting, fatal(protocolViolation, "invalid startup packet", "This port speaks PostgreSQL's protocol."))
	case s.greeting == cancelRequest:
		r.cancel(s)
	case s.refusal != nil:
		r.tellRefusal(s)
	case s.stranger != nil && r.admitted >= r.options.MaxConnections:
		r.turnAway(s)
	case s.stranger != nil:
		r.admit(s)
	case s.server != nil && s.greeting == startup:
		r.ask(s)
	default:
		r.place(s)
	}
}

func (r *Relay) admit(s *session) {
	r.strangers.Remove(s.stranger)
	s.stranger, s.giveUpAt = nil, time.Now().Add(r.options.Hold)
	r.admitted++
	r.Stats.Open[s.port].Add(1)
	if s.server != nil {
		r.ask(s) // it has had a head start
	} else {
		r.place(s)
	}
}

func (r *Relay) turnAway(s *session) {
	if !r.admitAsCancel(s) {
		r.warn("turning clients away at the connection limit; raise --max-connections", "limit", r.options.MaxConnections)
		r.refuse(s, AtLimit, fatal(tooManyConnections, fmt.Sprintf("too many connections: the limit is %d", r.options.MaxConnections),
			"Close some, or raise the proxy's --max-connections."))
	}
}

func (r *Relay) refuse(s *session, why Refusal, refusal []byte) {
	r.Stats.Refused[s.port][why].Add(1)
	r.detach(s)
	s.refusal = refusal
	r.tellRefusal(s)
}

// tellRefusal declines encryption first, because clients show no error that comes in its place.
func (r *Relay) tellRefusal(s *session) {
	if s.greeting.negotiates() && s.negotiations <= maxNegotiations {
		r.decline(s)
		return
	}
	if s.greeting != directTLS {
		send(s.client.fd, s.refusal)
	}
	r.close(s)
}

// decline tells the client to go on without the encryption that it asked for.
func (r *Relay) decline(s *session) {
	send(s.client.fd, []byte{declined}) // a failure shows when the client is read
	r.untie(s)
	if s.onlyCancel != nil {
		r.detach(s)
		s.onlyCancel = nil
	}
	r.enter(s, listening)
	s.received, s.due = s.received[s.length:], time.Now().Add(greetingPatience)
	r.watch(s.client, unix.EPOLLIN)
	r.readGreeting(s)
}

func (r *Relay) connect(s *session, server Server) {
	r.attach(s, server)
	fd, err := dial(server.Address)
	if err != nil {
		r.warn("cannot connect to a server", "member", server.Name, "error", err)
		r.retry(s, true)
		return
	}
	s.server = r.newEnd(fd, s)
	r.ask(s)
}

func (r *Relay) ask(s *session) {
	r.tieUp(s)
	r.enter(s, dialing)
	s.sent, s.due = 0, time.Now().Add(dialPatience)
	r.sendGreeting(s)
}

func (r *Relay) sendGreeting(s *session) {
	n, ok := send(s.server.fd, s.received[s.sent:s.length])
	switch s.sent += n; {
	case !ok:
		r.warn("a server takes no connection", "member", s.target.Name, "address", s.target.Address)
		r.retry(s, true)
	case s.sent < s.length:
		r.watch(s.server, unix.EPOLLOUT)
	default:
		r.enter(s, asking)
		r.watch(s.server, unix.EPOLLIN)
	}
}

func (r *Relay) hearServer(s *session) {
	if s.phase == dialing {
		r.sendGreeting(s)
		return
	}
	switch n, errno := receive(s.server.fd, r.buffer); {
	case errno == unix.EAGAIN:
	case s.phase == listening:
		r.detach(s) // the next greeting finds a server afresh
	case n <= 0:
		if s.hangUps++; s.hangUps == maxHangUps {
			r.close(s)
		} else {
			r.retry(s, false)
		}
	case saysNotNow(r.buffer[:n]):
		r.retry(s, true)
	case s.greeting.negotiates() && n == 1 && r.buffer[0] == declined:
		r.noteEncryption(s, false)
		r.decline(s)
	default:
		r.noteEncryption(s, true)
		r.beginRelay(s, r.buffer[:n])
	}
}

func (r *Relay) beginRelay(s *session, answer []byte) {
	greeting, early := s.received[:s.length], s.received[s.length:]
	if s.greeting == directTLS && s.onlyCancel != nil {
		s.onlyCancel.scan(greeting)
	}
	r.fromClients[s.port].Add(int64(len(greeting)))
	r.enter(s, relaying)
	r.pass(s.server, answer)
	if len(early) > 0 && s.phase == relaying {
		r.pass(s.client, early)
	}
	r.pace(s)
}

// retry holds a session whose server has failed it. With shun, others avoid that standby for a while too.
func (r *Relay) retry(s *session, shun bool) {
	r.Stats.Retried.Add(1)
	if shun {
		r.loads[s.target].shunnedUntil = time.Now().Add(shunTime)
	}
	s.failures++
	r.hold(s, min(tick<<min(s.failures-1, 8), longestRetryWait))
}

func (r *Relay) hold(s *session, wait time.Duration) {
	r.detach(s)
	if s.stranger != nil {
		r.close(s)
		return
	}
	r.enter(s, held)
	s.due = time.Now().Add(wait)
}

func (r *Relay) checkTime(s *session, now time.Time) {
	switch {
	case s.phase == held && now.After(s.giveUpAt):
		r.giveUp(s)
	case now.Before(s.due):
	case s.phase == listening || s.stranger != nil:
		r.close(s)
	case s.phase == asking:
		// It may only be slow, so it has all that is left of the hold.
		if now.After(s.giveUpAt) {
			r.warn("a server takes connections but does not answer them", "member", s.target.Name, "address", s.target.Address)
			r.giveUp(s)
		}
	case s.phase == dialing:
		r.warn("a server does not answer", "member", s.target.Name, "address", s.target.Address)
		r.retry(s, true)
	default:
		r.place(s)
	}
}
