package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/semaphore"
)

// ApplicationName marks the agent's sessions in pg_stat_activity.
const ApplicationName = "pgbaton"

// ErrStarting means that the server takes no connections yet.
var ErrStarting = errors.New("PostgreSQL is starting up")

var errStopping = errors.New("PostgreSQL is shutting down")

// Down reports whether err says only that the server is starting, stopping or stopped.
func Down(err error) bool {
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	return refused && refusal.Code == cannotConnectNow ||
		errors.Is(err, ErrStarting) || errors.Is(err, errStopping) || errors.Is(err, ErrNotRunning)
}

// A Session is a superuser connection that is kept open, and reopened at need.
type Session struct {
	server *Server
	busy   *semaphore.Weighted
	conn   *pgx.Conn
	// run is the postmaster that conn belongs to.
	run      *run
	warmedAt time.Time
}

func (s *Server) newSession() *Session { return &Session{server: s, busy: semaphore.NewWeighted(1)} }

// Do calls use with the connection. If a kept connection turns out to have been
// closed, use is called once more, so it must be safe to repeat.
func (n *Session) Do(ctx context.Context, use func(*pgx.Conn) error) error {
	if err := n.busy.Acquire(ctx, 1); err != nil {
		return err
	}
	defer n.release()
	for {
		kept, err := n.open(ctx)
		if err != nil {
			return err
		}
		if err = use(n.conn); err == nil || !kept || !n.conn.IsClosed() || ctx.Err() != nil {
			return err
		}
	}
}

func (n *Session) open(ctx context.Context) (kept bool, err error) {
	r, err := n.server.running(ctx)
	if err != nil {
		return false, err
	}
	if n.openTo(r) {
		return true, nil
	}
	n.disconnect()
	n.conn, err = n.server.connect(ctx, r, nil)
	n.run = r
	return false, err
}

func (n *Session) openTo(r *run) bool { return n.conn != nil && n.run == r && !n.conn.IsClosed() }

// warm opens the connection in the background, trying at most once a second.
func (n *Session) warm(r *run) {
	if !n.busy.TryAcquire(1) {
		return
	}
	if n.openTo(r) || time.Since(n.warmedAt) < time.Second {
		n.release()
		return
	}
	n.warmedAt = time.Now()
	go func() {
		defer n.release()
		ctx, cancel := context.WithTimeout(n.server.life, probePatience)
		defer cancel()
		_, _ = n.open(ctx) // Do tries again, and reports the error.
	}()
}

func (n *Session) release() {
	if n.server.life.Err() != nil {
		n.disconnect()
	}
	n.busy.Release(1)
}

// close leaves a busy connection to be closed by its user.
func (n *Session) close() {
	if n.busy.TryAcquire(1) {
		n.release()
	}
}

func (n *Session) disconnect() {
	if n.conn != nil {
		Disconnect(n.conn)
		n.conn = nil
	}
}
