package postgres_test

import (
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
)

func TestOriginsOutlastALoweredLimit(t *testing.T) {
	t.Parallel()
	a := postgrestest.Primary(t)
	a.SQL(`SELECT pg_replication_origin_create(n::text) FROM generate_series(1, 5) n`)
	a.SQL(`SELECT pg_replication_origin_advance(roname, '1/0') FROM pg_replication_origin`)
	limit := a.SQL(`SELECT min(name) FROM pg_settings WHERE name IN ('max_active_replication_origins', 'max_replication_slots')`)
	a.SQL(`ALTER SYSTEM SET ` + limit + ` = 4`)
	a.Must(a.Stop(a.Ctx, time.Minute))
	a.Must(a.Start(a.Ctx, pgstate.Setup{}, true))
	seen := a.Await("the end of the start", func(o pgstate.Observation) bool { return o.State == pgstate.Primary || o.State == pgstate.Stopped })
	if seen.State != pgstate.Primary {
		t.Fatalf("it did not start: %s", seen.Detail)
	}
	if got := a.SQL(`SELECT count(*) FROM pg_replication_origin_status WHERE remote_lsn = '1/0'`); got != "5" {
		t.Errorf("%s origins are left", got)
	}
	a.Await("a pending restart", func(o pgstate.Observation) bool { return o.Pending[limit].Old == "5" })
}
