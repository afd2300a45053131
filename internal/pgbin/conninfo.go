package pgbin

import (
	"cmp"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/lazy"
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
// The URL may list several hosts. The role's password is never among the keywords.
func Keywords(connURL string, role config.Role) (map[string]string, error) {
	address, ok := parseURL(connURL)
	if !ok {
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
	maps.Copy(keywords, address)
	keywords["user"] = role.Username
	// A closed server turns other sessions away by this setting.
	keywords["options"] = strings.TrimSpace(keywords["options"] + " -c local_preload_libraries=")
	return keywords, UnlockKey(keywords, role)
}

// urlParts splits off the list of hosts, which net/url cannot read.
var urlParts = lazy.Regexp(`^postgres(?:ql)?://(?:[^/?#]*@)?([^/?#]+)(.*)$`)

// parseURL returns the keywords that say which server and database are meant.
func parseURL(connURL string) (map[string]string, bool) {
	parts := urlParts().FindStringSubmatch(connURL)
	if parts == nil {
		return nil, false
	}
	var hosts, ports []string
	keywords := map[string]string{}
	for address := range strings.SplitSeq(parts[1], ",") {
		parsed, err := url.Parse("postgres://" + address + parts[2])
		if err != nil || parsed.Hostname() == "" {
			return nil, false
		}
		hosts, ports = append(hosts, parsed.Hostname()), append(ports, cmp.Or(parsed.Port(), "5432"))
		keywords["dbname"] = cmp.Or(strings.TrimPrefix(parsed.Path, "/"), "postgres")
		if wanted := parsed.Query().Get("target_session_attrs"); wanted != "" {
			keywords["target_session_attrs"] = wanted
		}
	}
	keywords["host"], keywords["port"] = strings.Join(hosts, ","), strings.Join(ports, ",")
	return keywords, true
}
