package ledger

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/wal"
)

const (
	// durablePace is the resolution of a measured gap.
	durablePace = 5 * time.Millisecond
	localPace   = 10 * time.Millisecond
	redialPause = 20 * time.Millisecond
	// refusalPause follows an answer that the server also writes to its log.
	refusalPause   = 100 * time.Millisecond
	connectTimeout = 2 * time.Second
	// patience outlasts a failover, so that sessions stay open across it, yet
	// spares a returning host the long tail of TCP's back-off.
	patience = 15 * time.Second
)

// A WAL file's name begins with the timeline, which no function returns directly.
const insert = "INSERT INTO " + Table + " VALUES ($1) " +
	"RETURNING ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint"

func (c Config) connConfig(server Server) (*pgx.ConnConfig, error) {
	address := url.URL{Scheme: "postgres", Host: server.Addr, RawQuery: "sslmode=disable&target_session_attrs=any"}
	config, err := pgx.ParseConfig(address.String())
	if err != nil {
		return nil, err
	}
	config.User, config.Password, config.Database = c.User, c.Password, cmp.Or(c.Database, "postgres")
	config.ConnectTimeout = connectTimeout
	config.RuntimeParams = map[string]string{"application_name": Table}
	if c.TLS != nil {
		config.TLSConfig = c.TLS.Clone()
		config.TLSConfig.ServerName = config.Host
	}
	if c.Dial != nil {
		config.DialFunc = c.Dial
	}
	return config, nil
}

// A writer keeps one session to one server, whatever that server's role.
type writer struct {
	ledger  *Ledger
	server  string
	durable bool
	// writable and warned describe the present session and statement.
	writable, warned bool
}

func (w *writer) run(ctx context.Context) {
	config, pace := w.ledger.servers[w.server].Copy(), durablePace
	if !w.durable {
		config.RuntimeParams["synchronous_commit"], pace = "local", localPace
	}
	config.OnNotice = func(*pgconn.PgConn, *pgconn.Notice) { w.warned = true }
	for {
		conn, err := pgx.ConnectConfig(ctx, config)
		opened := err == nil
		if opened {
			err = w.session(ctx, conn, pace)
			_ = conn.Close(ctx)
		}
		if ctx.Err() != nil {
			return
		}
		w.ledger.failed(w.server, opened, err)
		clock.Sleep(ctx, redialPause)
		if sqlState(err) != "" {
			clock.Sleep(ctx, refusalPause)
		}
	}
}

// session writes until the connection breaks.
func (w *writer) session(ctx context.Context, conn *pgx.Conn, pace time.Duration) error {
	w.writable = false
	for clock.Sleep(ctx, pace+w.ledger.pause) {
		err := w.attempt(ctx, conn)
		if conn.IsClosed() {
			return err
		}
		if err != nil {
			w.ledger.failed(w.server, false, err)
			w.writable = false
			clock.Sleep(ctx, refusalPause)
		}
	}
	return ctx.Err()
}

func (w *writer) attempt(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if !w.writable {
		if err := conn.QueryRow(ctx, "SELECT NOT pg_is_in_recovery()").Scan(&w.writable); err != nil || !w.writable {
			return err
		}
	}
	w.warned = false
	ack := Ack{ID: w.ledger.nextID(w.durable), Server: w.server, Durable: w.durable, Sent: time.Now()}
	var timeline uint32
	// Scan reads on to the end of the exchange, so it includes the commit.
	err := conn.QueryRow(ctx, insert, ack.ID).Scan(&timeline)
	if err != nil && ctx.Err() != nil {
		w.ledger.noteCancelled(ack.ID)
	}
	if isUndefinedTable(err) && w.durable {
		_, err = conn.Exec(ctx, "CREATE TABLE IF NOT EXISTS "+Table+" (id bigint PRIMARY KEY)")
		return err
	}
	// A warning says that the wait for a standby was cancelled.
	if err == nil && !w.warned {
		ack.Timeline = wal.Timeline(timeline)
		w.ledger.record(ack)
	}
	return err
}

// nextID is even for a durable write, so that a reader can tell the two kinds apart.
func (l *Ledger) nextID(durable bool) int64 {
	id := l.lastID.Add(2)
	if !durable {
		id++
	}
	return id
}

func (l *Ledger) record(ack Ack) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ack.Acked = time.Now()
	l.acks = append(l.acks, ack)
}

func (l *Ledger) failed(server string, dropped bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastErr = err
	if dropped {
		l.dropped[server]++
	}
}

func sqlState(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

func isUndefinedTable(err error) bool { return sqlState(err) == "42P01" }
