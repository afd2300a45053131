package pgbin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/internal/config"
)

// driverKeywords are those that pgx would not mistake for server parameters.
var driverKeywords = []string{
	"host", "port", "dbname", "user", "options", "connect_timeout", "target_session_attrs",
	"sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslnegotiation", "channel_binding",
}

// DriverConfig is Keywords for the agent's own connections to another server.
func DriverConfig(connURL string, role config.Role) (*pgx.ConnConfig, error) {
	keywords, err := Keywords(connURL, role)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(keywords, func(key, _ string) bool { return !slices.Contains(driverKeywords, key) })
	settings, err := pgx.ParseConfig(Conninfo(keywords))
	if err != nil {
		// pgx's message quotes the keywords, sslpassword among them.
		return nil, fmt.Errorf("the connection options of role %s are not usable; check its TLS settings and files", role.Username)
	}
	if role.Password != "" {
		settings.Password = role.Password
	}
	return settings, nil
}

// NoTimeouts are options that keep the user's limits off a session. They leave out
// transaction_timeout, for which a server before version 17 would refuse the connection.
const NoTimeouts = " -c statement_timeout=0 -c lock_timeout=0 -c idle_session_timeout=0 -c idle_in_transaction_session_timeout=0"

// Connect opens a session on another server that none of the user's time-outs ends.
func Connect(ctx context.Context, settings *pgx.ConnConfig) (*pgx.Conn, error) {
	settings = settings.Copy()
	settings.RuntimeParams["options"] += NoTimeouts
	if settings.RuntimeParams["replication"] == "" { // a WAL sender takes no SQL
		settings.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
			return conn.Exec(ctx, `SELECT pg_catalog.set_config('transaction_timeout', '0', false)
				WHERE pg_catalog.current_setting('transaction_timeout', true) IS NOT NULL`).Close()
		}
	}
	return pgx.ConnectConfig(ctx, settings)
}

// Row returns a result of one row and at least so many columns, by the simple
// protocol, which is all that a replication connection knows.
func Row(ctx context.Context, conn *pgx.Conn, command string, columns int) ([][]byte, error) {
	result, err := conn.PgConn().Exec(ctx, command).ReadAll()
	if err != nil || len(result) != 1 || len(result[0].Rows) != 1 || len(result[0].Rows[0]) < columns {
		return nil, cmp.Or(err, fmt.Errorf("unexpected answer to %s", command))
	}
	return result[0].Rows[0], nil
}
