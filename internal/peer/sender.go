package peer

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
)

const (
	firstBackoff = 50 * time.Millisecond
	busyBackoff  = 250 * time.Millisecond
	idleBackoff  = time.Second
	// An agent that is starting refuses everyone until it has read the secret.
	refusalsBeforeWarning = 6
)

// An Identity is how a node proves itself to a peer, and checks the peer in turn.
type Identity struct {
	Credential config.Credential
	// TLS is for https addresses; nil for the defaults.
	TLS *tls.Config
}

// A Sender keeps one stream to each peer. It is safe for concurrent use.
type Sender[M any] struct {
	clusterName string
	identity    func() Identity
	log         hclog.Logger
	running     sync.WaitGroup

	mu    sync.Mutex
	links map[string]*link // nil once closed
}

// A link is the way to one peer. Each has its own goroutine, so that a dead
// peer delays no other.
type link struct {
	to     cluster.Address
	stop   context.CancelFunc
	newest atomic.Pointer[[]byte]
	wake   chan struct{}
	redial chan struct{}
	// former is the link to the peer's previous address. It carries messages too until this
	// one has a stream, so a move, or a switch to TLS, leaves no gap. It is retired: it dials no more.
	former  atomic.Pointer[link]
	retired atomic.Bool
}

func (l *link) offer(line *[]byte) {
	l.newest.Store(line)
	select {
	case l.wake <- struct{}{}:
	default:
	}
	if former := l.former.Load(); former != nil {
		former.offer(line)
	}
}

func (l *link) close() {
	l.stop()
	l.closeFormer()
}

func (l *link) closeFormer() {
	if former := l.former.Swap(nil); former != nil {
		former.close()
	}
}

// NewSender returns a Sender that asks identity, from any goroutine, before each dial.
func NewSender[M any](clusterName string, identity func() Identity, log hclog.Logger) *Sender[M] {
	return &Sender[M]{clusterName: clusterName, identity: identity, log: log, links: map[string]*link{}}
}

// Send replaces any unsent message to a peer with m. It never blocks.
func (s *Sender[M]) Send(to cluster.Address, m *M) {
	line, err := json.Marshal(m)
	if err != nil || len(line) >= MaxMessage {
		s.log.Error("dropped a message that cannot be sent", "member", to.Name, "bytes", len(line), "error", err)
		return
	}
	line = append(line, '\n')
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.links == nil {
		return
	}
	s.linkTo(to).offer(&line)
}

// Heard cuts short the wait before the next dial to a member that is evidently back.
func (s *Sender[M]) Heard(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.links[name]; l != nil {
		select {
		case l.redial <- struct{}{}:
		default:
		}
	}
}

// Keep dials members ahead of need, and closes the streams to all others.
func (s *Sender[M]) Keep(members []cluster.Address) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.links == nil {
		return
	}
	for name, l := range s.links {
		if !slices.ContainsFunc(members, func(m cluster.Address) bool { return m.Name == name }) {
			l.close()
			delete(s.links, name)
		}
	}
	for _, member := range members {
		s.linkTo(member)
	}
}

// Close ends every stream. Later messages are dropped.
func (s *Sender[M]) Close() {
	s.mu.Lock()
	for _, l := range s.links {
		l.close()
	}
	s.links = nil
	s.mu.Unlock()
	s.running.Wait()
}

func (s *Sender[M]) linkTo(to cluster.Address) *link {
	old := s.links[to.Name]
	if old != nil && old.to == to {
		return old
	}
	ctx, stop := context.WithCancel(context.Background())
	l := &link{to: to, stop: stop, wake: make(chan struct{}, 1), redial: make(chan struct{}, 1)}
	if old != nil {
		l.newest.Store(old.newest.Load())
		if former := old.former.Swap(nil); former != nil {
			old.stop() // it never had a stream
			old = former
		}
		old.retired.Store(true)
		l.former.Store(old)
	}
	s.links[to.Name] = l
	s.running.Go(func() { s.maintain(ctx, l) })
	return l
}

func (s *Sender[M]) maintain(ctx context.Context, l *link) {
	backoff, refusals := firstBackoff, 0
	for ctx.Err() == nil && !l.retired.Load() {
		conn, err := openStream(ctx, l.to.APIURL, s.clusterName, s.identity())
		switch remedy := refusalRemedy(err); {
		case err == nil:
			l.closeFormer()
			l.feed(ctx, conn)
			backoff, refusals = firstBackoff, 0
		case remedy != "":
			if refusals++; refusals == refusalsBeforeWarning {
				s.log.Warn(remedy, "member", l.to.Name, "error", err)
			}
		}
		wait := min(backoff, busyBackoff)
		var firstMessage <-chan struct{}
		if l.newest.Load() == nil {
			wait, firstMessage = backoff, l.wake
		}
		select {
		case <-ctx.Done():
		case <-firstMessage:
		case <-l.redial:
		case <-time.After(wait):
		}
		backoff = min(2*backoff, idleBackoff)
	}
}
