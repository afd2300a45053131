package postgres

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/internal/pgstate"
)

const (
	// observePatience is how long one call of Observe waits.
	observePatience = time.Second
	// probePatience is how long one question is kept open, across calls.
	probePatience = time.Minute
)

// A probe is one question to the server. Only one is open at a time, so answers
// come in order and a frozen server collects no connections.
type probe struct {
	run     *run
	changes uint64
	askedAt time.Time
	cancel  context.CancelFunc
	done    chan struct{}

	answer     pgstate.Observation
	answeredAt time.Time
}

type probes struct {
	mu           sync.Mutex
	open, latest *probe
	// reloaded says that the observer may not have been told of a reload yet.
	reloaded atomic.Bool
	// These belong to the open probe.
	limits limitsCheck
	access accessCheck
}

// Observe looks at the server, for at most a second.
func (s *Server) Observe(ctx context.Context) pgstate.Observation {
	ctx, cancel := context.WithTimeout(ctx, observePatience)
	defer cancel()
	o := s.observe(ctx)
	o.Senders = slices.Clone(o.Senders)
	o.DataLost = s.dir.Lost()
	if o.State == pgstate.Stopped && o.Detail != "" && s.walVolumeIsFull() {
		o.Detail += "; the WAL volume has no space for another segment"
	}
	return o
}

func (s *Server) walVolumeIsFull() bool {
	free, err := s.dir.FreeWALSpace()
	return err == nil && free < s.dir.SegmentSize()
}

func (s *Server) observe(ctx context.Context) pgstate.Observation {
	for began := time.Now(); ; {
		r, stopped, err := s.current(ctx)
		if err != nil {
			return pgstate.Observation{State: pgstate.Silent, Detail: err.Error()}
		}
		if r == nil {
			return pgstate.Observation{State: pgstate.Stopped, Detail: stopped.detail, ChildCrashed: stopped.childCrashed}
		}
		if r.spent.Err() != nil {
			return pgstate.Observation{State: pgstate.Stopped, Detail: wasShutDown}
		}
		p := s.ask(r)
		select {
		case <-p.done:
			if p.run == r && r.alive() && !p.askedAt.Before(began) && p.changes == s.changes.Load() && s.isLatest(p) {
				return p.answer
			}
		case <-r.process.Exited():
		case <-r.spent.Done():
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return s.lateAnswer(r)
		}
	}
}

func (s *Server) isLatest(p *probe) bool {
	s.probes.mu.Lock()
	defer s.probes.mu.Unlock()
	return s.probes.latest == p
}

// lateAnswer lets a slow server through with a fresh answer to an earlier
// call's question.
func (s *Server) lateAnswer(r *run) pgstate.Observation {
	s.probes.mu.Lock()
	defer s.probes.mu.Unlock()
	p := s.probes.latest
	switch {
	case p == nil || p.run != r || !r.alive() || time.Since(p.answeredAt) > 2*observePatience,
		p.answeredAt.Sub(p.askedAt) < observePatience && time.Since(p.answeredAt) >= observePatience:
		return pgstate.Observation{State: pgstate.Silent, Detail: "PostgreSQL gave no answer in time"}
	case p.changes != s.changes.Load() && p.answer.State != pgstate.Silent:
		return pgstate.Observation{State: pgstate.Refusing, Detail: "PostgreSQL answers, but too slowly to be up to date"}
	}
	return p.answer
}

// ask returns the open probe, starting one if there is none.
func (s *Server) ask(r *run) *probe {
	s.probes.mu.Lock()
	defer s.probes.mu.Unlock()
	if p := s.probes.open; p != nil {
		if !p.run.alive() {
			p.cancel()
		}
		return p
	}
	ctx, cancel := context.WithTimeout(s.life, probePatience)
	p := &probe{run: r, changes: s.changes.Load(), askedAt: time.Now(), cancel: cancel, done: make(chan struct{})}
	s.probes.open = p
	go func() {
		defer close(p.done)
		defer cancel()
		p.answer = s.question(ctx, r)
		p.answeredAt = time.Now()
		s.probes.mu.Lock()
		defer s.probes.mu.Unlock()
		s.probes.open, s.probes.latest = nil, p
	}()
	return p
}

func (s *Server) question(ctx context.Context, r *run) (o pgstate.Observation) {
	err := s.observer.Do(ctx, func(conn *pgx.Conn) (err error) {
		if s.probes.reloaded.Swap(false) {
			// The postmaster tells its children one by one, and may lose the CPU in between.
			Signal(int(conn.PgConn().PID()), syscall.SIGHUP)
		}
		var reloadedAt time.Time
		if o, reloadedAt, err = queryStatus(ctx, conn); err != nil {
			return err
		}
		o.Pending = s.pendingChanges(ctx, conn, r, reloadedAt)
		rules, _ := listPath(s.config.Load(), "hba_file", hbaFile)
		o.Access = s.probes.access.look(ctx, conn, reloadedAt, rules)
		o.Outgrown = o.Replay == pgstate.Paused && s.seemsOutgrown(ctx, conn, r)
		return nil
	})
	_, refused := errors.AsType[*pgconn.PgError](err)
	_, notConnected := errors.AsType[*pgconn.ConnectError](err)
	switch {
	case err == nil:
		s.admin.warm(r)
		if o.State == pgstate.Primary {
			s.tendRoles(r)
		}
		return o
	case errors.Is(err, ErrStarting):
		return s.observeStartup(r)
	case refused, errors.Is(err, errStopping), notConnected && ctx.Err() == nil && !pgconn.Timeout(err):
		// A wrong certificate or address must not pass for a hung server.
		return pgstate.Observation{State: pgstate.Refusing, Detail: err.Error()}
	}
	return pgstate.Observation{State: pgstate.Silent, Detail: err.Error()}
}
