package postgres_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
)

func TestPasswordlessRulesAreThoseInForce(t *testing.T) {
	a := postgrestest.Primary(t)
	path := a.SQL("SHOW hba_file")
	write := func(rules string) {
		a.Must(os.WriteFile(path, []byte("host all all all scram-sha-256\nlocal all all trust\n"+rules), 0o600))
	}
	shows := func(want string) {
		t.Helper()
		a.Await(want, func(o pgstate.Observation) bool { return o.State == pgstate.Primary && fmt.Sprint(o.Access) == want })
	}
	const inForce = "&{[{127.0.0.0/8  false} {::1/128  true} {invalid Prefix samehost false}]}"
	write("host all all 127.0.0.1 255.0.0.0 trust\nhost all all ::1/128 ident\nhost replication all samehost trust\n")
	a.SQL("SELECT pg_reload_conf()")
	shows(inForce)

	write("")
	shows(inForce)

	write("host all all nonsense\n")
	loadedAt := a.SQL("SELECT pg_conf_load_time()")
	a.SQL("SELECT pg_reload_conf()")
	a.Await("the reload", func(pgstate.Observation) bool { return a.SQL("SELECT pg_conf_load_time()") != loadedAt })
	shows(inForce)

	write("")
	a.Must(os.Chtimes(path, time.Time{}, time.Now().Add(time.Hour)))
	a.SQL("SELECT pg_reload_conf()")
	shows("<nil>")
}
