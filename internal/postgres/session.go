package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/semaphore"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgbin"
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

// Disconnect closes a connection without waiting on the server.
func Disconnect(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	_ = conn.Close(ctx) // The socket is closed whatever happens.
}

// Connect opens a new superuser connection, which the caller closes.
func (s *Server) Connect(ctx context.Context) (*pgx.Conn, error) {
	return s.connectWith(ctx, nil)
}

// ConnectTo is Connect for another database. It overrides what the owner may have
// set there, and fires no ordinary event trigger, whose function may be the owner's.
func (s *Server) ConnectTo(ctx context.Context, database string) (*pgx.Conn, error) {
	return s.connectWith(ctx, map[string]string{
		"database": database, "default_transaction_read_only": "off", "role": "none", "session_replication_role": "replica",
		"client_encoding": "SQL_ASCII", // which converts nothing
	})
}

// ConnectReplication is Connect for a connection that also takes replication
// commands. It needs a free WAL sender, and knows only the simple protocol.
func (s *Server) ConnectReplication(ctx context.Context) (*pgx.Conn, error) {
	return s.connectWith(ctx, map[string]string{"replication": "database"})
}

func (s *Server) connectWith(ctx context.Context, parameters map[string]string) (*pgx.Conn, error) {
	r, err := s.running(ctx)
	if err != nil {
		return nil, err
	}
	return s.connect(ctx, r, parameters)
}

const (
	cannotConnectNow   = "57P03"
	notAuthorizedClass = "28"
)

func (s *Server) connect(ctx context.Context, r *run, extra map[string]string) (*pgx.Conn, error) {
	info := r.info()
	switch info.status {
	case "", statusStarting:
		return nil, ErrStarting
	case statusStopping:
		return nil, errStopping
	}
	c := s.config.Load()
	database := cmp.Or(extra["database"], c.Database)
	dial := func(switched bool) (*pgx.Conn, error) {
		target, err := connConfig(c, info, localHost(c, info, c.UseUnixSocket != switched))
		if err != nil {
			return nil, err
		}
		maps.Copy(target.RuntimeParams, extra)
		if target.Database = database; s.dir.Major() >= 17 {
			target.RuntimeParams["transaction_timeout"] = "0"
		}
		return pgx.ConnectConfig(ctx, target)
	}
	switched := s.switchedRoute.Load()
	conn, err := dial(switched)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && strings.HasPrefix(refusal.Code, notAuthorizedClass) {
		admits := func(route bool) bool {
			if conn, _ = dial(route); conn != nil { // The first refusal is the one to report.
				s.switchedRoute.Store(route)
			}
			return conn != nil
		}
		bySocket := info.socketDir != ""
		// The agent's own rule is for its own database, and would not help in another.
		if admits(!switched) || database == c.Database && s.admitSelf(c, r, bySocket) == nil && admits(c.UseUnixSocket != bySocket) {
			return conn, nil
		}
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == cannotConnectNow && r.info().status == "standby" {
		return nil, fmt.Errorf("%w: %s", ErrStarting, refusal.Message)
	}
	return conn, err
}

func connConfig(c *config.PostgreSQL, info lockInfo, host string) (*pgx.ConnConfig, error) {
	// The driver takes whatever is left out from the environment. A service
	// is the one setting that cannot be overridden with an empty value.
	if err := os.Unsetenv("PGSERVICE"); err != nil {
		return nil, err
	}
	keywords := map[string]string{
		"sslmode": "prefer", "sslcert": "", "sslkey": "", "sslrootcert": "", "sslpassword": "",
		"sslsni": "1", "sslnegotiation": "postgres", "channel_binding": "prefer", "require_auth": "",
		"min_protocol_version": "3.0", "max_protocol_version": "3.0",
	}
	maps.Copy(keywords, c.Superuser.Options)
	if err := pgbin.UnlockKey(keywords, c.Superuser); err != nil {
		return nil, err
	}
	if keywords["sslmode"] == "verify-full" && host == "127.0.0.1" {
		host = "localhost" // Certificates give the name more often than the address.
	}
	maps.Copy(keywords, map[string]string{
		"host": host, "port": info.port, "dbname": c.Database, "user": c.Superuser.Username,
		"passfile": os.DevNull, "target_session_attrs": "any", "connect_timeout": "0",
	})
	target, err := pgx.ParseConfig(pgbin.Conninfo(keywords))
	if err != nil {
		// The driver's message quotes the settings, a key's password among them.
		return nil, errors.Join(errors.New("invalid connection options: check postgresql.authentication.superuser"), errors.Unwrap(err))
	}
	target.Password = c.Superuser.Password
	target.RuntimeParams = map[string]string{
		"application_name":                    ApplicationName,
		"synchronous_commit":                  "local",
		"statement_timeout":                   "0",
		"lock_timeout":                        "0",
		"idle_session_timeout":                "0",
		"idle_in_transaction_session_timeout": "0",
		"search_path":                         "pg_catalog",
		"default_transaction_isolation":       "read committed",
		"jit":                                 "off",
		"log_statement":                       "none",
		"session_preload_libraries":           "",
		closingParameter:                      "",
	}
	return target, nil
}

// localHost goes by the lock file, since the configured addresses may be
// waiting for a restart.
func localHost(c *config.PostgreSQL, info lockInfo, bySocket bool) string {
	if info.socketDir != "" && (bySocket || info.address == "") {
		return info.socketDir
	}
	addresses := []string{info.address}
	if slices.Contains(c.ListenAddresses, info.address) {
		addresses = c.ListenAddresses
	}
	for _, address := range addresses {
		switch address {
		case "*", "localhost":
			return "localhost"
		case "0.0.0.0", "127.0.0.1":
			return "127.0.0.1"
		case "::", "::1":
			return "::1"
		}
	}
	return info.address
}
