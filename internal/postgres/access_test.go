package postgres_test

import (
	"fmt"
	"os"
	"os/user"
	"strings"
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

func TestARefusalByAnotherDatabaseLeavesTheRulesAlone(t *testing.T) {
	t.Parallel()
	a := postgrestest.Primary(t)
	a.Config.HBA = []string{"host postgres all 127.0.0.1/32 md5", "host replication all 127.0.0.1/32 md5"}
	reconfigure(a, pgstate.Setup{})
	_, err := a.ConnectTo(a.Ctx, "template1")
	wantError(t, err, "no pg_hba.conf entry")
	if got := a.SQL(`SELECT count(*) FROM pg_hba_file_rules`); got != "2" {
		t.Errorf("there are now %s rules", got)
	}
}

func TestNoTimeoutOfTheUsersEndsTheAgentsWork(t *testing.T) {
	t.Parallel()
	a := postgrestest.Primary(t)
	for name := range strings.FieldsSeq(a.SQL(`SELECT string_agg(name, ' ') FROM pg_settings WHERE name ~ '^(statement|transaction)_timeout$'`)) {
		a.SQL(`ALTER DATABASE template1 SET ` + name + ` = '10ms'`)
	}
	conn, err := a.ConnectTo(a.Ctx, "template1")
	a.Must(err)
	defer postgres.Disconnect(conn)
	_, err = conn.Exec(a.Ctx, `SELECT pg_sleep(0.1)`)
	a.Must(err)
}
