package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Where the shipped configuration makes HAProxy listen.
const (
	HAProxyPrimary  = clientAddress + ":5000"
	HAProxyStandbys = clientAddress + ":5001"
)

// StartHAProxy runs HAProxy beside the clients.
func (l *Lab) StartHAProxy(configuration string) (*Job, error) {
	path := filepath.Join(l.Home, "haproxy.cfg")
	if err := os.WriteFile(l.Clients.Path(path), []byte(configuration), 0o644); err != nil {
		return nil, err
	}
	return l.Clients.Start("haproxy", "-f", path)
}

// StartShippedHAProxy runs contrib/haproxy.cfg, with the lab's addresses for its three nodes.
func (l *Lab) StartShippedHAProxy() (*Job, error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return nil, fmt.Errorf("finding the checkout: %w", err)
	}
	shipped, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(root)), "contrib", "haproxy.cfg"))
	if err != nil {
		return nil, err
	}
	return l.StartHAProxy(strings.ReplaceAll(string(shipped), "10.0.0.", subnet))
}

// Login opens a superuser session at any address of the lab.
func (l *Lab) Login(ctx context.Context, address, database string) (*pgconn.PgConn, error) {
	return l.login(ctx, address, database, Superuser, SuperuserPassword)
}

func (l *Lab) login(ctx context.Context, address, database, user, password string) (*pgconn.PgConn, error) {
	config, err := pgconn.ParseConfig("postgres://" + address + "/" + database + "?sslmode=disable&target_session_attrs=any")
	if err != nil {
		return nil, err
	}
	config.User, config.Password, config.DialFunc = user, password, l.Dial
	if l.trust != nil {
		config.TLSConfig = l.trust.Clone()
		config.TLSConfig.ServerName = config.Host
	}
	return pgconn.ConnectConfig(ctx, config)
}

// The admin user of a lab's PgBouncer.
const (
	poolerAdmin    = "pgbaton"
	PoolerPassword = "pool-7c2hd9"
)

// A Pooler is a PgBouncer beside the clients, named by its port. Its database
// postgres is in transaction mode, and sessions is the same in session mode.
type Pooler int

// Address is where it listens.
func (p Pooler) Address() string { return net.JoinHostPort(clientAddress, strconv.Itoa(int(p))) }

// PoolerSettings are the local settings with which agents pause these poolers.
func PoolerSettings(poolers ...Pooler) Settings {
	var addresses []string
	for _, p := range poolers {
		addresses = append(addresses, p.Address())
	}
	return Settings{"pgbouncer.addresses": addresses, "pgbouncer.username": poolerAdmin, "pgbouncer.password": PoolerPassword}
}

const poolerConfig = `[databases]
postgres = host=%[1]s port=%[2]s
sessions = host=%[1]s port=%[2]s dbname=postgres pool_mode=session
[pgbouncer]
listen_addr = %[3]s
listen_port = %[4]d
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %[5]s
admin_users = %[6]s
pool_mode = transaction
log_connections = 0
log_disconnections = 0
`

// StartPooler runs a PgBouncer that reaches the primary at route, and waits until a query gets through.
func (l *Lab) StartPooler(ctx context.Context, p Pooler, route string) error {
	host, port, err := net.SplitHostPort(route)
	if err != nil {
		return err
	}
	// One failed login would close the pool for server_login_retry.
	if err := l.AwaitRoute(ctx, route); err != nil {
		return err
	}
	// The role's stored secret, as the manual advises.
	secret, err := l.Ask(ctx, route, "SELECT rolpassword FROM pg_authid WHERE rolname = current_user")
	path := filepath.Join(l.Home, fmt.Sprint("pgbouncer-", p))
	err = errors.Join(err,
		os.WriteFile(l.Clients.Path(path+".users"), fmt.Appendf(nil, "%q %q\n%q %q\n", Superuser, secret, poolerAdmin, PoolerPassword), 0o644),
		os.WriteFile(l.Clients.Path(path+".ini"), fmt.Appendf(nil, poolerConfig, host, port, clientAddress, p, path+".users", poolerAdmin), 0o644))
	if err != nil {
		return err
	}
	if _, err := l.Clients.Start("pgbouncer", path+".ini"); err != nil {
		return err
	}
	return l.AwaitRoute(ctx, p.Address())
}

// AwaitRoute waits until an address has led to a primary for longer than HAProxy's first checks take.
func (l *Lab) AwaitRoute(ctx context.Context, address string) error {
	const inARow = 4 // it takes turns among the servers that it counts as up
	return Until(ctx, func() error {
		for range inARow {
			if recovering, err := l.Ask(ctx, address, "SELECT pg_is_in_recovery()"); err != nil || recovering != "f" {
				return errors.Join(err, fmt.Errorf("%s does not lead to a primary", address))
			}
		}
		return nil
	})
}

// Ask returns a query's first value, from a new session at an address.
func (l *Lab) Ask(ctx context.Context, address, query string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := l.Login(ctx, address, "postgres")
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close(ctx) }()
	results, err := conn.Exec(ctx, query).ReadAll()
	if err != nil || len(results[0].Rows) == 0 {
		return "", err
	}
	return string(results[0].Rows[0][0]), nil
}

// Command runs one command on a pooler's console, as an operator would.
func (l *Lab) Command(ctx context.Context, p Pooler, command string) error {
	conn, err := l.login(ctx, p.Address(), "pgbouncer", poolerAdmin, PoolerPassword)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	return conn.Exec(ctx, command).Close()
}
