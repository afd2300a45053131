package subscriptions

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/pgtest"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// A subscriber is a primary with a Keeper.
type subscriber struct {
	*postgrestest.Node
	t      *testing.T
	keeper *Keeper
	// risks are the latest findings, by name.
	risks map[string]string
}

func newSubscriber(t *testing.T) *subscriber {
	n := postgrestest.Primary(t)
	return &subscriber{Node: n, t: t, keeper: NewKeeper(n.Ctx, n.Server)}
}

func (s *subscriber) tendUntil(what string, done func() bool) {
	s.t.Helper()
	for {
		findings, err := s.keeper.Tend(s.Ctx, Situation{Synchronous: true, Closed: s.Closed()})
		if err != nil {
			s.t.Fatalf("waiting for %s: %v; the risks are %q", what, err, s.risks)
		}
		s.risks = map[string]string{}
		for _, finding := range findings {
			s.risks[finding.Name] = finding.Risk
		}
		if done() {
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (s *subscriber) in(database string, statements ...string) *pgx.Conn {
	s.t.Helper()
	conn, err := s.ConnectTo(s.Ctx, database)
	s.Must(err)
	s.t.Cleanup(func() { postgres.Disconnect(conn) })
	for _, statement := range statements {
		_, err := conn.Exec(s.Ctx, statement)
		s.Must(err)
	}
	return conn
}

func await(t *testing.T, n *postgrestest.Node, query, want string) {
	t.Helper()
	if postgres.Poll(n.Ctx, func() (bool, error) { return n.SQL(query) == want, nil }) != nil {
		t.Fatalf("%s never gave %q", query, want)
	}
}

func TestObstaclesHoldUpNoOtherSubscription(t *testing.T) {
	t.Parallel()
	const hostile = `x"; DROP SUBSCRIPTION strict; -- '\ $1 é`
	quoted := pgx.Identifier{hostile}.Sanitize()
	create := func(name, commit string) string {
		return fmt.Sprintf(`CREATE SUBSCRIPTION %s CONNECTION 'dbname=none' PUBLICATION p WITH (connect = false, synchronous_commit = %s)`, name, commit)
	}
	s := newSubscriber(t)
	s.in("postgres", `CREATE DATABASE shut`, `CREATE DATABASE `+quoted+` ENCODING UTF8 TEMPLATE template0`,
		`CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0`,
		`ALTER DATABASE `+quoted+` SET default_transaction_read_only = on`,
		create("locked", "off"), create("memory", "remote_write"), create("strict", "remote_apply"))
	s.in(hostile, create(quoted, "local"))
	s.in("latin", create("\"caf\xe9\"", "off"))
	s.in("shut", create("unreachable", "off"))
	s.in("postgres", `CREATE ROLE tenant`, `ALTER DATABASE latin SET role = tenant`, `ALTER DATABASE `+quoted+` SET client_encoding = KOI8R`)
	s.in(hostile, `CREATE FUNCTION public.veto() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''run by %'', current_user; END'`,
		`ALTER FUNCTION public.veto OWNER TO tenant`, `CREATE EVENT TRIGGER veto ON ddl_command_start EXECUTE FUNCTION public.veto()`)
	s.SQL(`ALTER DATABASE shut ALLOW_CONNECTIONS false`)
	locker := s.in("postgres", `BEGIN`, `ALTER SUBSCRIPTION locked DISABLE`)

	atRisk := func() int {
		risks := maps.Clone(s.risks)
		maps.DeleteFunc(risks, func(_, risk string) bool { return risk == "" })
		return len(risks)
	}
	s.tendUntil("all but two", func() bool {
		return len(s.risks) == 6 && atRisk() == 2 &&
			strings.Contains(s.risks["locked"], "has it locked") && strings.Contains(s.risks["unreachable"], "allows no connections")
	})
	_, err := locker.Exec(s.Ctx, `ROLLBACK`)
	s.Must(err)
	s.SQL(`ALTER DATABASE shut ALLOW_CONNECTIONS true`)
	s.SQL(`ALTER SUBSCRIPTION memory SET (synchronous_commit = off)`)
	s.tendUntil("the rest", func() bool { return atRisk() == 0 })
	if got := s.SQL(`SELECT string_agg(subsynccommit, ' ' ORDER BY subsynccommit) FROM pg_subscription`); got != "on on on on on remote_apply" {
		t.Errorf("the settings are %s", got)
	}

	// Older releases lock the catalog for all of a DROP SUBSCRIPTION, however long the publisher takes.
	s.in("postgres", `BEGIN`, `LOCK pg_subscription`)
	if _, err := s.keeper.Tend(s.Ctx, Situation{}); !errors.Is(cause(err), errLocked) || postgres.Down(err) {
		t.Errorf("a look at a locked catalog: %v", err)
	}
	s.Must(s.Stop(s.Ctx, time.Minute))
	if _, err := s.keeper.Tend(s.Ctx, Situation{}); !postgres.Down(err) {
		t.Errorf("a look at a stopped server: %v", err)
	}
}

func TestAHoldWaitsForAsMuchAsTheWorkers(t *testing.T) {
	t.Parallel()
	s := newSubscriber(t)
	conn := s.in("postgres", `CREATE SUBSCRIPTION s CONNECTION 'dbname=none' PUBLICATION p WITH (connect = false, synchronous_commit = remote_apply)`)
	var oid uint32
	s.Must(conn.QueryRow(s.Ctx, `SELECT oid FROM pg_subscription`).Scan(&oid))
	standby := s.Standby(t, "b")
	s.Must(s.Configure(s.Ctx, pgstate.Setup{Role: cluster.RolePrimary, StandbyList: "*"}))
	s.SQL(`CHECKPOINT`)
	await(t, s.Node, `SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'`, "1")
	standby.SQL(`SELECT pg_wal_replay_pause()`)
	await(t, standby, `SELECT pg_get_wal_replay_pause_state()`, "paused")

	ended := make(chan error, 1)
	go func() { ended <- holdWorkers(s.Ctx, conn, oid, false, func() {}) }()
	await(t, s.Node, holds, "1")
	await(t, s.Node, `SELECT flush_lsn = pg_current_wal_flush_lsn() AND (`+holds+`) = 1 FROM pg_stat_replication`, "t")
	standby.SQL(`SELECT pg_wal_replay_resume()`)
	s.Must(<-ended)
}

const (
	waitingWorkers = `SELECT count(*) FROM pg_stat_subscription JOIN pg_stat_activity USING (pid) WHERE wait_event = 'SyncRep'`
	heldWorkers    = `SELECT count(*) FROM pg_stat_subscription JOIN pg_stat_activity USING (pid) WHERE wait_event_type = 'Lock'`
	holds          = `SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbaton' AND wait_event = 'SyncRep'`
)

func TestNoWorkerConfirmsWhatTheStandbysLack(t *testing.T) {
	t.Parallel()
	publisher, s := postgrestest.Primary(t), newSubscriber(t)
	restart := func(n *postgrestest.Node, setup pgstate.Setup) {
		n.Must(n.Stop(n.Ctx, time.Minute))
		n.SetConfig(n.Config)
		n.Must(n.Start(n.Ctx, setup, true))
		n.AwaitState(pgstate.Primary)
	}
	publisher.Config.ClusterWide["wal_level"], publisher.Config.Parameters["logical_decoding_work_mem"] = "logical", "64kB"
	restart(publisher, pgstate.Setup{})
	publisher.SQL(`CREATE TABLE public.t (n int); CREATE PUBLICATION p FOR ALL TABLES`)
	keywords, err := pgbin.Keywords(publisher.Config.ConnURL, publisher.Config.Superuser)
	s.Must(err)
	keywords["password"] = publisher.Config.Superuser.Password
	streaming := s.SQL(`SELECT CASE WHEN current_setting('server_version_num')::int >= 160000 THEN 'parallel' ELSE 'on' END`)
	s.in("postgres", `CREATE TABLE public.t (n int)`, `ALTER SYSTEM SET wal_receiver_status_interval = 5`,
		`CREATE SUBSCRIPTION s CONNECTION $q$`+pgbin.Conninfo(keywords)+`$q$ PUBLICATION p WITH (streaming = `+streaming+`)`)

	alone := pgstate.Setup{Role: cluster.RolePrimary}
	cutOff := pgstate.Setup{Role: cluster.RolePrimary, StandbyList: "absent"}
	rows := 0
	// publish returns a query that tells whether the rows have been confirmed.
	publish := func(count int) string {
		rows += count
		publisher.SQL(fmt.Sprintf(`INSERT INTO public.t SELECT generate_series(1, %d)`, count))
		return fmt.Sprintf(`SELECT confirmed_flush_lsn >= '%s' FROM pg_replication_slots`, publisher.SQL(`SELECT pg_current_wal_lsn()`))
	}
	stall := func(count int) string {
		s.Must(s.Configure(s.Ctx, cutOff))
		s.SQL(`CHECKPOINT`) // The checkpointer is what puts a first list in force.
		confirmed := publish(count)
		await(t, s.Node, waitingWorkers, "1")
		return confirmed
	}
	release := func(confirmed string) {
		t.Helper()
		if publisher.SQL(confirmed) != "f" {
			t.Fatal("the publisher was told of a commit that no standby has")
		}
		s.Must(s.Configure(s.Ctx, alone))
		await(t, publisher, confirmed, "t")
		await(t, s.Node, holds, "0")
		await(t, s.Node, `SELECT count(*) FROM public.t`, fmt.Sprint(rows))
	}
	const large = 5000

	// The workers, a parallel one included, start with the default and take the change up as they run.
	s.Must(s.Configure(s.Ctx, alone))
	await(t, s.Node, `SELECT srsubstate FROM pg_subscription_rel`, "r")
	const workers = `SELECT string_agg(pid::text, ' ' ORDER BY pid) FROM pg_stat_subscription WHERE relid IS NULL`
	for streaming == "parallel" && !strings.Contains(s.SQL(workers), " ") {
		await(t, publisher, publish(large), "t")
	}
	started := s.SQL(workers)
	s.tendUntil("the change", func() bool { return s.risks["s"] == "" })
	for _, count := range []int{1, large} {
		release(stall(count))
	}
	if now := s.SQL(workers); now != started {
		t.Errorf("the workers %s gave way to %s", started, now)
	}

	// The apply worker is ended while it, or a parallel one, waits.
	for _, count := range []int{large, 1} {
		confirmed := stall(count)
		s.tendUntil("a hold", func() bool { return s.SQL(holds) == "1" })
		s.SQL(`SELECT pg_terminate_backend(pid) FROM pg_stat_subscription WHERE received_lsn IS NOT NULL`)
		await(t, s.Node, `SELECT (`+heldWorkers+`) = 1 AND (`+waitingWorkers+`) = 0`, "t")
		release(confirmed)
	}

	// A hold that fails is reported, but only until one is in place.
	s.in("postgres", `CREATE FUNCTION public.veto() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''vetoed''; END'`,
		`CREATE EVENT TRIGGER veto ON ddl_command_start WHEN TAG IN ('ALTER SUBSCRIPTION') EXECUTE FUNCTION public.veto()`,
		`ALTER EVENT TRIGGER veto ENABLE ALWAYS`)
	confirmed := stall(1)
	s.tendUntil("the failure", func() bool { return strings.Contains(s.risks["s"], "vetoed") })
	s.SQL(`DROP EVENT TRIGGER veto`)
	s.tendUntil("a hold", func() bool { return s.SQL(holds) == "1" })
	if s.tendUntil("one more look", func() bool { return true }); s.risks["s"] != "" {
		t.Errorf("while it is held: %s", s.risks["s"])
	}
	release(confirmed)

	// The server is restarted while a worker waits. The new one hears from the publisher before the Keeper looks.
	confirmed = stall(1)
	cutOff.Closed = true
	restart(s.Node, cutOff)
	await(t, s.Node, `SELECT count(latest_end_lsn) FROM pg_stat_subscription`, "1")
	time.Sleep(200 * time.Millisecond) // for feedback that must not come
	s.tendUntil("a held worker", func() bool { return s.SQL(heldWorkers) == "1" })
	release(confirmed)
	auto, err := os.ReadFile(filepath.Join(s.Config.DataDir, "postgresql.auto.conf"))
	s.Must(err)
	if !strings.HasSuffix(string(auto), "wal_receiver_status_interval = '5'\n") {
		t.Errorf("postgresql.auto.conf is left as:\n%s", auto)
	}
}
