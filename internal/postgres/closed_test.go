package postgres_test

import (
	"context"
	"net"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
)

// A slowClient calls beforeWrite ahead of each message that it sends.
type slowClient struct {
	net.Conn
	beforeWrite func()
}

func (c slowClient) Write(message []byte) (int, error) {
	c.beforeWrite()
	return c.Conn.Write(message)
}

func TestClosingEndsClientsThatAreLoggingIn(t *testing.T) {
	t.Parallel()
	a := postgrestest.Primary(t)
	a.SQL(`CREATE TABLE public.t ()`)
	for stage, sentBefore := range map[string]int{"its greeting": 0, "its password": 1} {
		a.Must(a.Configure(a.Ctx, pgstate.Setup{Role: cluster.RolePrimary}))
		target, err := pgx.ParseConfig(a.Config.ConnURL + "?sslmode=disable")
		a.Must(err)
		target.User, target.Password = a.Config.Superuser.Username, a.Config.Superuser.Password
		sent := 0
		target.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			a.Must(err)
			// Connections are accepted in turn, so this shows that the first has its backend.
			later, err := a.Client()
			a.Must(err)
			postgres.Disconnect(later)
			return slowClient{conn, func() {
				if sent++; sent == sentBefore+1 {
					a.Must(a.Configure(a.Ctx, pgstate.Setup{Role: cluster.RolePrimary, Closed: true}))
				}
			}}, nil
		}
		conn, err := pgx.ConnectConfig(a.Ctx, target)
		if err == nil {
			_, err = conn.Exec(a.Ctx, `INSERT INTO t DEFAULT VALUES`)
			postgres.Disconnect(conn)
		}
		if err == nil || !a.Closed() {
			t.Errorf("a client that had yet to send %s when the server was closed: closed %t, error %v", stage, a.Closed(), err)
		}
	}
	if a.Exits.Load() != 0 {
		t.Error("the server exited")
	}
}
