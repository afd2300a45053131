package pgbin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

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

// Row returns a result of one row and at least so many columns, by the simple
// protocol, which is all that a replication connection knows.
func Row(ctx context.Context, conn *pgx.Conn, command string, columns int) ([][]byte, error) {
	result, err := conn.PgConn().Exec(ctx, command).ReadAll()
	if err != nil || len(result) != 1 || len(result[0].Rows) != 1 || len(result[0].Rows[0]) < columns {
		return nil, cmp.Or(err, fmt.Errorf("unexpected answer to %s", command))
	}
	return result[0].Rows[0], nil
}
