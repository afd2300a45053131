package configgen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/lazy"
	"github.com/pgbaton/pgbaton/internal/postgres"
)

const serverTimeout = 30 * time.Second

// A setting is a row of pg_settings.
type setting struct {
	Name, Value string
	// Chosen says that a file or the command line gives it.
	Chosen bool
}

// SHOW gives numbers their units, but for some texts it prints a remark, such as "(disabled)".
const settingsQuery = `SELECT name, CASE vartype WHEN 'string' THEN coalesce(reset_val, '') ELSE pg_catalog.current_setting(name) END,
	source IN ('configuration file', 'command line') FROM pg_catalog.pg_settings`

// FromServer describes the running PostgreSQL that dsn, or else libpq's variables, lead to.
func FromServer(ctx context.Context, dsn string) (*Member, error) {
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	target, err := pgx.ParseConfig(dsn)
	if err != nil {
		// err may repeat the password.
		return nil, errors.New(`cannot use the connection string; write one such as "host=127.0.0.1 user=postgres", and check the files that it names`)
	}
	conn, err := pgx.ConnectConfig(ctx, target)
	if err != nil {
		return nil, fmt.Errorf("%w; give a superuser's connection with --dsn, and its password in PGPASSWORD or ~/.pgpass", err)
	}
	defer func() { _ = conn.Close(ctx) }()
	if conn.PgConn().ParameterStatus("is_superuser") != "on" {
		return nil, fmt.Errorf("%s is not a superuser; connect as one", target.User)
	}
	m, err := describe(ctx, conn)
	if err != nil {
		return nil, fmt.Errorf("cannot read the server's settings: %w", err)
	}
	m.UseSocket = conn.PgConn().Conn().RemoteAddr().Network() == "unix"
	m.Optional["database"] = cmp.Or(target.Database, target.User)
	m.Superuser = config.Role{Username: target.User, Password: target.Password, Options: tlsOptions(dsn)}
	m.Replication = m.Superuser
	if name := variable("REPLICATION_USERNAME", ""); name != "" {
		m.Replication = config.Role{Username: name, Password: variable("REPLICATION_PASSWORD", "")}
	}
	return m, nil
}

func describe(ctx context.Context, conn *pgx.Conn) (*Member, error) {
	rows, _ := conn.Query(ctx, settingsQuery) // CollectRows returns its error
	settings, err := pgx.CollectRows(rows, pgx.RowToStructByPos[setting])
	if err != nil {
		return nil, err
	}
	m, values := fromSettings(settings)
	var binDir string
	if err := conn.QueryRow(ctx, "SELECT setting FROM pg_catalog.pg_config WHERE name = 'BINDIR'").Scan(&binDir); err != nil {
		return nil, err
	}
	m.Optional["bin_dir"] = variable("POSTGRESQL_BIN_DIR", binDir)
	for key, parameter := range map[string]string{"pg_hba": "hba_file", "pg_ident": "ident_file"} {
		path := values[parameter]
		if path != filepath.Join(filepath.Dir(values["config_file"]), key+".conf") {
			m.Own[parameter] = path // a file kept elsewhere stays the user's
			continue
		}
		var text string
		if err := conn.QueryRow(ctx, "SELECT coalesce(pg_catalog.pg_read_file($1, 0, 1048576, true), '')", path).Scan(&text); err != nil {
			return nil, err
		}
		m.Rules[key] = rules(text)
	}
	return m, nil
}

var (
	// agentsOwn are the parameters that follow from other keys, or that the agent sets.
	agentsOwn = strings.Fields("data_directory config_file hba_file ident_file hot_standby restart_after_crash")
	// ofThisHost matches the parameters that name paths or programs.
	ofThisHost = lazy.Regexp(`_(file|dir|directory|directories|path|command|keyfile)$`)
)

// fromSettings also returns every setting's value.
func fromSettings(settings []setting) (*Member, map[string]string) {
	values := map[string]string{}
	for _, s := range settings {
		values[s.Name] = s.Value
	}
	listen := strings.Split(cmp.Or(strings.NewReplacer(" ", "", `"`, "").Replace(values["listen_addresses"]), "127.0.0.1"), ",")
	host := reachable(listen)
	// Debian's clusters have names such as 17/main.
	m := newMember(cmp.Or(strings.ReplaceAll(values["cluster_name"], "/", "-"), "main"), host)
	m.Running, m.DataDir = true, values["data_directory"]
	listen[len(listen)-1] = net.JoinHostPort(listen[len(listen)-1], values["port"])
	m.Listen = variable("POSTGRESQL_LISTEN", strings.Join(listen, ","))
	m.Address = variable("POSTGRESQL_CONNECT_ADDRESS", net.JoinHostPort(host, values["port"]))
	m.Optional = map[string]string{}
	if dir := filepath.Dir(values["config_file"]); dir != m.DataDir {
		m.Optional["config_dir"] = dir
	}
	if stem := strings.TrimSuffix(filepath.Base(values["config_file"]), ".conf"); stem != "postgresql" {
		m.Optional["config_base_name"] = stem
	}
	for _, s := range settings {
		if s.Name == "restore_command" {
			s.Value = postgres.UsersRestoreCommand(s.Value)
		}
		switch {
		case config.IsDerived(s.Name) || slices.Contains(agentsOwn, s.Name):
		// Stating the capacities keeps them, whatever pgbaton's defaults are.
		case !s.Chosen && (!config.IsClusterWide(s.Name) || !strings.HasPrefix(s.Name, "max_")):
		case ofThisHost().MatchString(s.Name):
			m.Own[s.Name] = s.Value
		default:
			m.Shared[s.Name] = s.Value
		}
	}
	return m, values
}

// reachable picks, from the addresses that a server listens on, the best to publish.
func reachable(listen []string) string {
	for _, host := range listen {
		switch ip := net.ParseIP(host); {
		case host == "*" || ip.IsUnspecified():
			return hostAddress()
		case host != "localhost" && !ip.IsLoopback():
			return host
		}
	}
	return listen[0]
}

// rules returns the lines of pg_hba.conf or pg_ident.conf, each whole, without the comment lines.
func rules(text string) (lines []string) {
	for line := range strings.Lines(strings.NewReplacer("\\\r\n", "", "\\\n", "").Replace(text)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

// tlsOptions returns the libpq options that the agent needs to connect in the same way. pgx does not keep them.
func tlsOptions(dsn string) map[string]string {
	options := map[string]string{}
	for _, key := range strings.Fields("sslmode sslcert sslkey sslpassword sslrootcert sslnegotiation") {
		value := os.Getenv("PG" + strings.ToUpper(key))
		keyword := regexp.MustCompile(`(?:^|\s)` + key + `\s*=\s*(?:'([^']*)'|(\S+))`)
		if u, err := url.Parse(dsn); err == nil && u.Query().Has(key) {
			value = u.Query().Get(key)
		} else if match := keyword.FindStringSubmatch(dsn); match != nil {
			value = match[1] + match[2]
		}
		if value != "" {
			options[key] = value
		}
	}
	return options
}
