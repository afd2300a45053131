package pgbin

import (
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
