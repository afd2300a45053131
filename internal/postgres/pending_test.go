package postgres_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
)

type changes = map[string]cluster.Change

func awaitPending(n *postgrestest.Node, want changes) {
	n.Await(fmt.Sprint("pending ", want), func(o pgstate.Observation) bool {
		return o.State >= pgstate.Standby && maps.Equal(o.Pending, want)
	})
}

func reconfigure(n *postgrestest.Node, setup pgstate.Setup) {
	n.SetConfig(n.Config)
	n.Must(n.Configure(n.Ctx, setup))
}

func restart(n *postgrestest.Node, setup pgstate.Setup) {
	n.SetConfig(n.Config)
	n.Must(n.Stop(n.Ctx, time.Minute))
	n.Must(n.Start(n.Ctx, setup, setup.Upstream.Name == ""))
	n.Await("an answer", func(o pgstate.Observation) bool { return o.State >= pgstate.Standby })
}

func TestPendingRestart(t *testing.T) {
	a := postgrestest.Primary(t)
	a.Config.ClusterWide["max_connections"] = "50"
	a.Config.Parameters["wal_buffers"] = "-1"
	restart(a, pgstate.Setup{})
	if pending := a.Observe(a.Ctx).Pending; len(pending) > 0 {
		t.Fatalf("pending after a start: %v", pending)
	}
	b := a.Standby(t, "b")
	b.Config.ClusterWide["max_connections"] = "30"
	restart(b, a.Following())
	if got := b.Observe(b.Ctx).Pending; !maps.Equal(got, changes{"max_connections": {Old: "50", New: "30"}}) {
		t.Errorf("a standby that had to start with more has pending %v", got)
	}

	a.Config.Parameters["shared_buffers"] = "8192kB"
	a.Config.Parameters["max_files_per_process"] = "500"
	a.Config.Parameters["work_mem"] = "5MB"
	reconfigure(a, pgstate.Setup{})
	awaitPending(a, changes{"max_files_per_process": {Old: "1000", New: "500"}})
	delete(a.Config.Parameters, "max_files_per_process")
	reconfigure(a, pgstate.Setup{})
	awaitPending(a, nil)

	a.SQL(`ALTER SYSTEM SET max_connections = 70`) // The command line outranks it.
	a.SQL(`ALTER SYSTEM SET autovacuum_freeze_max_age = 300000000`)
	a.SQL(`SELECT pg_reload_conf()`)
	awaitPending(a, changes{"autovacuum_freeze_max_age": {Old: "200000000", New: "300000000"}})

	if b.Observe(b.Ctx).Outgrown {
		t.Error("outgrown too early")
	}
	a.Config.ClusterWide["max_connections"] = "60"
	restart(a, pgstate.Setup{})
	b.Await("outgrown", func(o pgstate.Observation) bool { return o.Outgrown })
	restart(b, a.Following())
	awaitPending(b, changes{"max_connections": {Old: "60", New: "30"}})
	b.SQL(`SELECT pg_wal_replay_pause()`)
	if b.Await("a pause", func(o pgstate.Observation) bool { return o.Replay == pgstate.Paused }).Outgrown {
		t.Error("a user's pause counts as outgrown")
	}

	a.SQL(`ALTER SYSTEM RESET ALL`)
	a.SQL(`SELECT pg_reload_conf()`)
	awaitPending(a, changes{"autovacuum_freeze_max_age": {Old: "300000000", New: "200000000"}})
}
