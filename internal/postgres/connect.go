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

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgbin"
)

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
		target.Database = database
		if s.dir.Major() >= 17 {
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
		"application_name":              ApplicationName,
		"synchronous_commit":            "local",
		"options":                       pgbin.NoTimeouts,
		"search_path":                   "pg_catalog",
		"default_transaction_isolation": "read committed",
		"jit":                           "off",
		"log_statement":                 "none",
		"session_preload_libraries":     "",
		closingParameter:                "",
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
