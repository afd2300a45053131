package pgbouncer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/config"
)

// deliveryTimeout is how long the kernel keeps sending a command that is not acknowledged.
const deliveryTimeout = 2 * time.Second

// A console is a session with PgBouncer's admin database.
type console struct{ conn *pgconn.PgConn }

func connect(ctx context.Context, settings *config.PgBouncer, address string) (*console, error) {
	// The keywords shut out the PG* variables, which are meant for PostgreSQL.
	target, err := pgconn.ParseConfig("postgres://" + address +
		"/" + config.PgBouncerConsole + "?sslmode=disable&sslnegotiation=postgres&channel_binding=disable&target_session_attrs=any")
	if err != nil {
		return nil, err
	}
	target.User, target.Password = settings.Auth.Username, settings.Auth.Password
	target.RuntimeParams = map[string]string{"application_name": "pgbaton"}
	// The driver dials again to cancel an interrupted command, and PgBouncer takes that for RESUME.
	var connected atomic.Bool
	defer connected.Store(true)
	target.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if connected.Load() {
			return nil, errors.ErrUnsupported
		}
		return (&net.Dialer{Control: neverDeliverLate}).DialContext(ctx, network, address)
	}
	if settings.TLS != nil {
		target.TLSConfig = settings.TLS.Clone()
		target.TLSConfig.ServerName = target.Host
	}
	conn, err := pgconn.ConnectConfig(ctx, target)
	if err != nil {
		return nil, err
	}
	return &console{conn}, nil
}

// neverDeliverLate has the kernel drop what it has not delivered when the
// socket closes or time is up. Else a PAUSE could arrive after its RESUME.
func neverDeliverLate(_, _ string, socket syscall.RawConn) error {
	var err error
	controlErr := socket.Control(func(fd uintptr) {
		err = errors.Join(
			unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}),
			unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(deliveryTimeout.Milliseconds())))
	})
	return errors.Join(controlErr, err)
}

func (c *console) close() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	_ = c.conn.Close(ctx)
	_ = c.conn.Conn().Close() // after an interrupted command, the driver would take its time
}

// run sends a verb, for one database or with none for all.
func (c *console) run(ctx context.Context, verb, database string) error {
	if database != "" {
		verb += ` "` + strings.ReplaceAll(database, `"`, `""`) + `"`
	}
	return c.conn.Exec(ctx, verb).Close()
}

// show returns a table's rows by column name, since releases differ in their columns.
func (c *console) show(ctx context.Context, table string) ([]map[string]string, error) {
	results, err := c.conn.Exec(ctx, "SHOW "+table).ReadAll()
	if err != nil {
		return nil, fmt.Errorf("SHOW %s: %w", table, err)
	}
	var rows []map[string]string
	for _, result := range results {
		for _, values := range result.Rows {
			row := map[string]string{}
			for i, field := range result.FieldDescriptions[:min(len(values), len(result.FieldDescriptions))] {
				row[field.Name] = string(values[i])
			}
			rows = append(rows, row)
		}
	}
	return rows, nil
}

// says reports whether PgBouncer answered with an error that has a text in it. All its errors have one code.
func says(err error, text string) bool {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	return ok && strings.Contains(answer.Message, text)
}

// namesNoPool reports whether PgBouncer has refused a database's name, as unknown, too long or unreadable.
func namesNoPool(err error) bool {
	return says(err, "no such database") || says(err, "bad arguments") || says(err, "invalid command")
}

// isPaused reports whether a database is paused, or with none the whole PgBouncer.
func (c *console) isPaused(ctx context.Context, database string) (bool, error) {
	// Before 1.19 no table shows a whole pause. This command never takes effect, and its refusal does.
	switch err := c.run(ctx, "PAUSE", config.PgBouncerConsole); {
	case says(err, "already suspended/paused"):
		return true, nil
	case says(err, "admin access needed"):
		return false, errors.New("pgbouncer.username is not among its admin_users")
	case !says(err, "cannot pause admin db"):
		return false, cmp.Or(err, errors.New("it does not answer as PgBouncer does"))
	case database == "":
		return false, nil
	}
	rows, err := c.show(ctx, "DATABASES")
	return slices.ContainsFunc(rows, func(row map[string]string) bool { return row["name"] == database && row["paused"] == "1" }), err
}

// onlySessionsRemain reports whether no server is in use but by pools in session
// mode. Those let go of one only when its client leaves.
func (c *console) onlySessionsRemain(ctx context.Context, database string) bool {
	rows, err := c.show(ctx, "POOLS")
	return err == nil && !slices.ContainsFunc(rows, func(row map[string]string) bool {
		return (database == "" || row["database"] == database) && row["pool_mode"] != "session" &&
			(row["sv_active"] != "0" || row["sv_login"] != "0")
	})
}
