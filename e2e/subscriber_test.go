package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// Each of these has a publication and a subscription of its own name. Only the first has a primary key.
var fedTables = []string{"keyed", "bare"}

const (
	// dormantOrigin is that of a subscription which applies nothing during the faults,
	// so that its position is soon in no WAL, but only in the checkpoint's file.
	dormantOrigin   = "(SELECT 'pg_' || oid FROM pg_subscription WHERE subname = 'dormant')"
	dormantPosition = "SELECT remote_lsn FROM pg_replication_origin_status WHERE external_id = " + dormantOrigin
	applyWorkers    = "SELECT count(*) FROM pg_stat_subscription JOIN pg_stat_activity USING (pid) WHERE "
)

// A feed is a publisher under continuous writes, to which the cluster subscribes.
type feed struct {
	*story
	publisher *lab.Host
	// dormantAt is where dormantOrigin must stay.
	dormantAt string
}

func subscribeCluster(s *story, primary *lab.Host) *feed {
	s.t.Helper()
	publisher, err := s.StartOutsider(s.ctx)
	s.must(err)
	f := &feed{story: s, publisher: publisher}
	for _, host := range []*lab.Host{publisher, primary} {
		s.sql(host, "CREATE TABLE keyed (n int PRIMARY KEY); CREATE TABLE bare (n int); CREATE TABLE dormant (n int)")
	}
	subscribe := func(table, options string) {
		s.sql(publisher, fmt.Sprintf("CREATE PUBLICATION %s FOR TABLE %[1]s", table))
		s.sql(primary, fmt.Sprintf("CREATE SUBSCRIPTION %s CONNECTION '%s' PUBLICATION %[1]s WITH (%[3]s)", table, lab.Conninfo("postgres", publisher), options))
	}

	subscribe("dormant", "copy_data = false")
	s.eventually(func() error { // the slot may be in use
		_, err := publisher.SQL(s.ctx, "SELECT pg_copy_logical_replication_slot('dormant', 'stale')")
		return err
	})
	s.sql(publisher, "INSERT INTO dormant VALUES (1)")
	s.becomes(primary, "SELECT count(*) FROM dormant", "1")
	s.becomes(primary, "SELECT subsynccommit FROM pg_subscription", "on")
	s.sql(primary, "ALTER SUBSCRIPTION dormant DISABLE")
	s.becomes(primary, applyWorkers+"true", "0")
	f.dormantAt = s.sql(primary, dormantPosition)

	options := "copy_data = true"
	twoPhase := s.sql(primary, "SELECT current_setting('server_version_num')::int >= 150000") == "t"
	if twoPhase {
		options += ", two_phase = true"
	}
	f.write()
	for _, table := range fedTables {
		subscribe(table, options)
	}
	if twoPhase {
		s.becomes(primary, "SELECT count(*) FROM pg_subscription WHERE subtwophasestate = 'e'", "2")
		s.becomes(primary, "SELECT count(*) > 0 FROM pg_prepared_xacts", "t")
	}
	return f
}

// write numbers its rows from 1. Every third is prepared, and committed two rows later.
func (f *feed) write() {
	conn, err := f.publisher.Connect(f.ctx)
	f.must(err)
	ctx, stop := context.WithCancel(f.ctx)
	var writer sync.WaitGroup
	f.t.Cleanup(func() { stop(); writer.Wait() })
	writer.Go(func() {
		defer func() { _ = conn.Close(ctx) }()
		for n := 1; ; n++ {
			insert := fmt.Sprintf("INSERT INTO keyed VALUES (%d); INSERT INTO bare VALUES (%[1]d)", n)
			statements := []string{insert}
			switch n % 3 {
			case 1:
				statements = []string{"BEGIN; " + insert + "; PREPARE TRANSACTION 'feed'"}
			case 0:
				statements = append(statements, "COMMIT PREPARED 'feed'")
			}
			for _, statement := range statements {
				if err := conn.Exec(ctx, statement).Close(); err != nil {
					if ctx.Err() == nil {
						f.t.Errorf("the publisher's writer: %v", err)
					}
					return
				}
			}
			time.Sleep(20 * time.Millisecond) // its pace
		}
	})
}

// audit waits until the primary has applied what is published now, and checks that it has each row once.
func (f *feed) audit(primary *lab.Host, after string) {
	f.t.Helper()
	last := f.sql(f.publisher, "SELECT coalesce(max(n), 0) FROM keyed")
	for _, table := range fedTables {
		var tally string
		f.eventually(func() (err error) {
			tally, err = primary.SQL(f.ctx, fmt.Sprintf(`SELECT format('%%s missing and %%s doubled', %[2]s - count(DISTINCT n), count(*) - count(DISTINCT n))
				FROM %[1]s WHERE n <= %[2]s HAVING EXISTS (SELECT FROM %[1]s WHERE n > %[2]s + 3)`, table, last))
			if err != nil {
				return err
			}
			return require(tally != "", "after %s, %s does not get past row %s of %s", after, primary, last, table)
		})
		f.same(fmt.Sprintf("after %s, the tally of %s rows in %s", after, last, table), tally, "0 missing and 0 doubled")
	}
	f.same("after "+after+", the dormant origin", f.sql(primary, dormantPosition), f.dormantAt)
}

// allSafe waits until the primary's status says so of every subscription.
func (f *feed) allSafe(primary *lab.Host) {
	f.t.Helper()
	f.eventually(func() error {
		status, err := primary.Status(f.ctx)
		if err != nil {
			return err
		}
		unsafe := slices.ContainsFunc(status.Subscriptions, func(s cluster.SubscriptionStatus) bool { return !s.Safe })
		return require(len(status.Subscriptions) == 3 && !unsafe, "%s reports %+v", primary, status.Subscriptions)
	})
}

// cutOffStandbys leaves each worker with a commit that no standby has. Strict
// mode keeps the primary from carrying on alone, however slow the test is.
func (f *feed) cutOffStandbys(primary *lab.Host) {
	f.t.Helper()
	for _, standby := range f.Others(primary) {
		f.must(standby.CutPort(f.ctx, 5432, primary))
	}
	f.becomes(primary, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbaton' AND wait_event = 'SyncRep'", "2")
}

// workersAreHeld asks in a way that even a closed server answers.
func (f *feed) workersAreHeld(primary *lab.Host) {
	f.t.Helper()
	f.eventually(func() error {
		held, err := primary.Run(f.ctx, "psql", "-XAt", "-h", f.Home, "-d", "options='-c local_preload_libraries='", "-c", applyWorkers+"wait_event_type = 'Lock'")
		if err != nil {
			return err
		}
		return require(held == "2\n", "the number of held workers is %s", held)
	})
}

// mend makes the cluster whole.
func (f *feed) mend() *lab.Host {
	f.t.Helper()
	for _, node := range f.Nodes {
		f.must(node.Mend(f.ctx))
	}
	return f.whole()
}

func TestLogicalSubscriberGetsEveryRowOnce(t *testing.T) {
	s, first := begin(t, lab.Options{SmallSegments: true, Dynamic: lab.Settings{"postgresql.parameters.max_prepared_transactions": 10}})
	f := subscribeCluster(s, first)
	f.allSafe(first)
	f.audit(first, "the first copy")

	s.patchConfig(first, `{"synchronous_subscriptions": false}`)
	s.eventually(func() error { // until the agent has heard of it
		s.sql(first, "ALTER SUBSCRIPTION dormant SET (synchronous_commit = off)")
		status, err := first.Status(s.ctx)
		s.must(err)
		return require(strings.Contains(fmt.Sprint(status.Subscriptions), "synchronous_subscriptions is off"), "the status is %+v", status.Subscriptions)
	})
	s.patchConfig(first, `{"synchronous_subscriptions": null, "synchronous_mode_strict": true}`)
	f.allSafe(first)

	// The workers are ended while they wait. Then the primary crashes, with an origin that no other node has.
	f.cutOffStandbys(first)
	s.sql(first, "SELECT pg_terminate_backend(pid) FROM pg_stat_subscription")
	f.workersAreHeld(first)
	s.sql(first, "SET synchronous_commit = local", "SELECT pg_replication_origin_advance("+dormantOrigin+", 'FF/0')", "CHECKPOINT")
	crashed := time.Now()
	s.must(first.Kill(lab.Agent, lab.Guard, lab.PostgreSQL))
	second := s.successorOf(first)
	f.audit(second, "a crash with restarted workers")
	s.same("the primary", f.mend(), second)
	s.logs(first, crashed, "rewinding")
	s.noCloneSince(crashed)
	s.must(second.Switchover(s.ctx, first))
	s.same("the primary", s.whole(), first)
	f.audit(first, "a switchover to a rewound node")

	// The server is restarted while the workers wait, and then its host is lost.
	f.cutOffStandbys(first)
	restarted := time.Now()
	secret, err := s.Credential(s.ctx)
	s.must(err)
	go func() { _, _, _ = first.Request(s.ctx, http.MethodPost, "/restart", "{}", secret) }() // it never ends
	s.logs(first, restarted, "ready to accept connections")
	f.workersAreHeld(first)
	s.must(first.Lose(s.ctx))
	second = s.successorOf(first)
	f.audit(second, "a restart and the loss of the host")
	s.patchConfig(second, `{"synchronous_mode_strict": null}`)
	s.same("the primary", f.mend(), second)

	// Only the publisher's time-out frees the slots of a host that is lost while it streams.
	s.sql(f.publisher, "ALTER SYSTEM SET wal_sender_timeout = '3s'", "SELECT pg_reload_conf()")
	s.must(second.Lose(s.ctx))
	third := s.successorOf(second)
	f.audit(third, "the loss of a host")
	s.sql(f.publisher, "ALTER SYSTEM RESET wal_sender_timeout", "SELECT pg_reload_conf()")
	s.same("the primary", f.mend(), third)

	// The publisher still reaches an isolated primary, whose slots the documented statement frees.
	s.must(third.Isolate(s.ctx))
	fourth := s.successorOf(third)
	s.sql(f.publisher, "SELECT pg_terminate_backend(pid) FROM pg_stat_replication WHERE client_addr = '"+third.IP+"'")
	f.audit(fourth, "a partition")
	s.same("the primary", f.mend(), fourth)

	cloned := time.Now()
	s.ask(third, http.MethodPost, "/reinitialize", "{}", http.StatusOK)
	s.logs(third, cloned, "cloning")
	s.same("the primary", s.whole(), fourth)
	s.must(fourth.Switchover(s.ctx, third))
	s.same("the primary", s.whole(), third)
	f.audit(third, "a switchover to a new clone")

	// This slot has confirmed nothing, so the origin alone keeps the first row from coming again.
	s.sql(f.publisher, "INSERT INTO dormant VALUES (2)")
	s.sql(third, "ALTER SUBSCRIPTION dormant SET (slot_name = 'stale')", "ALTER SUBSCRIPTION dormant ENABLE")
	s.becomes(third, "SELECT max(n) FROM dormant", "2")
	s.same("the number of rows from a stale slot", s.sql(third, "SELECT count(*) FROM dormant"), "2")
	f.allSafe(third)
	s.end()
}
