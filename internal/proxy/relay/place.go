package relay

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/sockets"
)

const (
	// shunTime is how long a standby that failed one connection gets no other.
	shunTime = time.Second
	// lostPatience is how long a server whose member is out of touch may leave data unacknowledged.
	lostPatience = 10 * time.Second
	// A member that has not told its pg_hba.conf after maxDoubts waits is not about to.
	doubtWait = 250 * time.Millisecond
	maxDoubts = 12
)

// A load is what the relay has learnt of a server by using it.
type load struct {
	sessions     int
	shunnedUntil time.Time
	declinesTLS  bool
}

// A tie keeps one client's encrypted sessions on one server. An encrypted
// cancel request looks like any other connection, and must get there too.
type tie struct {
	server   Server
	sessions map[*session]struct{}
}

func (r *Relay) loadOf(server Server) *load {
	if r.loads[server] == nil {
		r.loads[server] = &load{}
	}
	return r.loads[server]
}

// place finds a session its server, or else holds it.
func (r *Relay) place(s *session) {
	r.detach(s)
	server := r.choose(s)
	switch trust := r.routes.Trust[server]; {
	case server != Server{} && r.admits(server, s):
		r.connect(s, server)
	case server == Server{}:
		r.hold(s, r.options.Hold) // new routes end the wait
	case trust.Unknown && s.doubts < maxDoubts:
		s.doubts++
		r.hold(s, doubtWait)
	default:
		r.refuseTrusted(s, server)
	}
}

func (r *Relay) admits(server Server, s *session) bool {
	return !r.routes.Trust[server].favours(s.address, s.isLocal)
}

// choose falls back on a server that may not admit the client, so that the refusal can name it.
func (r *Relay) choose(s *session) (best Server) {
	if replicas := r.routes.Replicas; s.port == Replica {
		now, tied := time.Now(), r.tiedServer(s)
		r.turn++
		for i := range replicas {
			server := replicas[(r.turn+i)%len(replicas)]
			switch load := r.loadOf(server); {
			case now.Before(load.shunnedUntil) || !r.admits(server, s):
			case server == tied:
				return server
			case best == Server{} || load.sessions < r.loads[best].sessions:
				best = server
			}
		}
		if best == (Server{}) && !r.routes.Open && len(replicas) > 0 {
			return replicas[r.turn%len(replicas)]
		}
	}
	if best == (Server{}) && r.routes.Open {
		return r.routes.Leader
	}
	return best
}

func (r *Relay) tiedServer(s *session) Server {
	tie := r.ties[s.origin]
	if tie == nil || r.options.NoAffinity || !s.greeting.encrypts() || r.loadOf(tie.server).declinesTLS {
		return Server{}
	}
	return tie.server
}

func (r *Relay) noteEncryption(s *session, accepted bool) {
	if s.greeting == sslRequest {
		r.loads[s.target].declinesTLS = !accepted
	}
}

func (r *Relay) attach(s *session, server Server) {
	s.target = server
	r.loadOf(server).sessions++
}

// tieUp has the client's later encrypted sessions follow this one, if it is encrypted.
func (r *Relay) tieUp(s *session) {
	if !s.greeting.encrypts() || s.onlyCancel != nil {
		return
	}
	if s.tie = r.ties[s.origin]; s.tie == nil || s.tie.server != s.target {
		s.tie = &tie{server: s.target, sessions: map[*session]struct{}{}}
		r.ties[s.origin] = s.tie
	}
	s.tie.sessions[s] = struct{}{}
}

func (r *Relay) untie(s *session) {
	if s.tie == nil {
		return
	}
	if delete(s.tie.sessions, s); len(s.tie.sessions) == 0 && r.ties[s.origin] == s.tie {
		delete(r.ties, s.origin)
	}
	s.tie = nil
}

// detach parts a session from its server, if it has one.
func (r *Relay) detach(s *session) {
	if s.target == (Server{}) {
		return
	}
	r.unload(s)
	r.closeEnd(s.server)
	s.server, s.target = nil, Server{}
}

func (r *Relay) unload(s *session) {
	r.untie(s)
	r.loads[s.target].sessions--
}

func (r *Relay) reroute(routes *Routes) {
	old := r.routes
	r.routes = routes
	r.cutOff(old, routes)
	for _, l := range r.loops[1:] {
		l.post(func() { l.cutOff(old, routes) })
	}
	r.eachOpening(func(s *session) {
		switch stays := routes.leadsTo(s.port, s.target) && r.admits(s.target, s); {
		case stays || s.onlyCancel != nil:
		case s.phase == listening:
			r.detach(s)
		default:
			s.hangUps = 0
			r.place(s)
		}
	})
	maps.DeleteFunc(r.loads, func(server Server, l *load) bool { return l.sessions == 0 && !slices.Contains(routes.Heard, server) })
}

// cutOff closes the relayed sessions of a deposed primary, and has those of a silent member time out.
func (l *loop) cutOff(old, routes *Routes) {
	for _, e := range l.ends {
		if e == nil || e.session == nil || e != e.session.server || e.session.phase != relaying {
			continue
		}
		s := e.session
		switch heard := slices.Contains(routes.Heard, s.target); {
		case s.target == old.Leader && routes.Leader != old.Leader:
			l.stats.Cut.Add(1)
			l.close(s)
		case heard != slices.Contains(old.Heard, s.target):
			expectLoss(e, !heard && s.target != routes.Leader)
		}
	}
}

// expectLoss has the kernel soon give up on a server that acknowledges nothing. That
// cannot be the rule, because it also ends a session whose server is too busy to read.
func expectLoss(server *end, expected bool) {
	var patience time.Duration
	if expected {
		patience = lostPatience
	}
	_ = sockets.SetOption(server.fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(patience.Milliseconds()))
}

func (r *Relay) giveUp(s *session) {
	if server := r.choose(s); server != (Server{}) && !r.admits(server, s) {
		r.refuseTrusted(s, server)
		return
	}
	r.warn("turning clients away: no server has taken them in time", "port", s.port, "hold", r.options.Hold)
	r.refuse(s, NoServer, fatal(cannotConnectNow, fmt.Sprintf("no server for the %v port has taken the connection within %v", s.port, r.options.Hold),
		"See `pgbatonctl explain`, and the proxy's /health."))
}

func (r *Relay) refuseTrusted(s *session, server Server) {
	problem := "pg_hba.conf on %s admits the proxy's address without a password, which would let you in as well"
	remedy := "Make the trust and ident rules that match the proxy ask for a password, or run the proxy on another host."
	if r.routes.Trust[server].Unknown {
		problem = "%s shares the proxy's host, and has not told whether its pg_hba.conf trusts that host"
		remedy = "If it runs pgbaton, reload PostgreSQL. If it runs Patroni, run the proxy on another host, or check its rules and pass --allow-trust."
	}
	problem = fmt.Sprintf(problem, server.Name)
	r.warn("turning clients away, lest they be trusted as the proxy", "client", s.address, "told", problem, "remedy", remedy)
	r.refuse(s, Trusted, fatal(invalidAuthorization, problem, remedy))
}
