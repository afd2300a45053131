package pgbin

import (
	"cmp"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/pgbaton/pgbaton/internal/config"
)

var conninfoEscaper = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

// Conninfo writes keywords as a libpq connection string, sorted, with every
// value quoted.
func Conninfo(keywords map[string]string) string {
	pairs := make([]string, 0, len(keywords))
	for _, key := range slices.Sorted(maps.Keys(keywords)) {
		pairs = append(pairs, key+"='"+conninfoEscaper.Replace(keywords[key])+"'")
	}
	return strings.Join(pairs, " ")
}

// Keywords returns the libpq keywords that reach a member's conn_url as role.
// The role's password is never among them.
func Keywords(connURL string, role config.Role) (map[string]string, error) {
	parsed, err := url.Parse(connURL)
	if err != nil || parsed.Hostname() == "" || (parsed.Scheme != "postgres" && parsed.Scheme != "postgresql") {
		// The URL is not quoted, because it may hold a password.
		return nil, errors.New("the member's conn_url is not of the form postgres://host:port/database; " +
			"check its postgresql.connect_address")
	}
	keywords := map[string]string{
		"connect_timeout":     "5",
		"keepalives":          "1",
		"keepalives_idle":     "4",
		"keepalives_interval": "2",
		"keepalives_count":    "3",
		"tcp_user_timeout":    "10000",
	}
	maps.Copy(keywords, role.Options)
	delete(keywords, "password")
	keywords["host"] = parsed.Hostname()
	keywords["port"] = cmp.Or(parsed.Port(), "5432")
	keywords["dbname"] = cmp.Or(strings.TrimPrefix(parsed.Path, "/"), "postgres")
	keywords["user"] = role.Username
	// A closed server turns other sessions away by this setting.
	keywords["options"] = strings.TrimSpace(keywords["options"] + " -c local_preload_libraries=")
	return keywords, nil
}
