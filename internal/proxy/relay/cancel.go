package relay

import (
	"bytes"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxCancels     = 64
	cancelPatience = 2 * time.Second
)

// cancel sends a cancel request to every server that may have its session, even by
// way of another proxy. The rest do not know its key, and ignore it.
func (r *Relay) cancel(s *session) {
	defer r.close(s)
	r.detach(s)
	servers := []Server{r.routes.Leader}
	if s.port == Replica {
		servers = append(servers, r.routes.Heard...)
		for server, load := range r.loads {
			if load.sessions > 0 {
				servers = append(servers, server)
			}
		}
	}
	if len(r.cancels) == maxCancels {
		r.warn("dropping a cancel request: too many are under way", "limit", maxCancels)
		return
	}
	// A client takes the hang-up to mean that its request has landed, so the socket outlives the session.
	client := s.client.fd
	r.watch(s.client, 0)
	r.ends[client], s.client = nil, nil
	r.Stats.Cancels.Add(1)
	r.cancels <- struct{}{}
	go func(request []byte) {
		var group sync.WaitGroup
		for i, server := range servers {
			if server != (Server{}) && slices.Index(servers, server) == i {
				group.Go(func() { sendCancel(server, request) })
			}
		}
		group.Wait()
		<-r.cancels
		_ = unix.Close(client)
	}(bytes.Clone(s.received[:s.length]))
}

// sendCancel reports no failure, as the protocol has no way to.
func sendCancel(server Server, request []byte) {
	deadline := time.Now().Add(cancelPatience)
	conn, err := (&net.Dialer{Deadline: deadline}).Dial("tcp", server.Address.String())
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(deadline)
	_, _ = conn.Write(request)
	_, _ = io.Copy(io.Discard, conn)
}

// admitAsCancel lets a TLS connection past the limit if its client has a query under way, which it may want to cancel.
func (r *Relay) admitAsCancel(s *session) bool {
	tie := r.ties[s.origin]
	if tie == nil || s.greeting != sslRequest && s.greeting != directTLS {
		return false
	}
	for other := range tie.sessions {
		if other.querying.Load() {
			r.detach(s)
			s.onlyCancel = &recordScanner{}
			r.connect(s, tie.server)
			return true
		}
	}
	return false
}

// mayBeCancel ends a connection past the limit if the server answers it after the
// handshake. It would not answer a cancel request.
func (l *loop) mayBeCancel(s *session, data []byte) bool {
	switch {
	case s.awaits:
		s.onlyCancel.scan(data)
	case s.onlyCancel.sealed && !isTLSGoodbye(data):
		l.stats.Refused[s.port][AtLimit].Add(1)
		l.close(s)
		return false
	}
	return true
}
