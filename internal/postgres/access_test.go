package postgres_test

import (
	"fmt"
	"os"
	"os/user"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
)

func TestNewClusterTrustsNobody(t *testing.T) {
	self, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	bootstrap := &config.Bootstrap{Initdb: []string{"--no-sync", "--wal-segsize=1"}}
	for name, superuser := range map[string]config.Role{
		"password": {Username: "admin", Password: "secret"},
		"peer":     {Username: self.Username},
	} {
		t.Run(name, func(t *testing.T) {
			a := postgrestest.Empty(t)
			sockets, err := os.MkdirTemp("", "s")
			a.Must(err)
			t.Cleanup(func() { _ = os.RemoveAll(sockets) })
			a.Config.Superuser, a.Config.Parameters["unix_socket_directories"] = superuser, sockets
			a.SetConfig(a.Config)
			a.Must(a.Bootstrap(a.Ctx, bootstrap))
			a.Must(a.Start(a.Ctx, pgstate.Setup{}, true))
			a.AwaitState(pgstate.Primary)
			if got := a.SQL(`SELECT count(*) FROM pg_hba_file_rules WHERE auth_method = 'trust' OR error IS NOT NULL`); got != "0" {
				t.Errorf("%s rules trust or are wrong", got)
			}
			if conn, err := pgx.Connect(a.Ctx, fmt.Sprintf("host=127.0.0.1 port=%d dbname=postgres user=%s", a.Config.Port, superuser.Username)); err == nil {
				postgres.Disconnect(conn)
				t.Error("the superuser got in over TCP with no password")
			}
			a.Config.UseUnixSocket = true
			a.SetConfig(a.Config)
			conn, err := a.Connect(a.Ctx)
			a.Must(err)
			postgres.Disconnect(conn)
		})
	}

	a := postgrestest.Empty(t)
	a.Config.Superuser = config.Role{Username: "admin"}
	a.SetConfig(a.Config)
	wantError(t, a.Bootstrap(a.Ctx, bootstrap), "superuser.password")
}
