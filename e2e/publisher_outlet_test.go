package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// publishingCluster has only what PostgreSQL itself needs. No slot is declared.
func publishingCluster(nodes int) lab.Options {
	return lab.Options{Nodes: nodes, SmallSegments: true, Dynamic: lab.Settings{
		"postgresql.parameters.wal_level": "logical", "postgresql.parameters.max_prepared_transactions": 20,
	}}
}

func (s *story) sqlIn(node *lab.Host, database string, statements ...string) string {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	value, err := node.SQLIn(ctx, database, statements...)
	s.must(err)
	return value
}

func (s *story) numbers(text string) (numbers []int) {
	s.t.Helper()
	for word := range strings.FieldsSeq(text) {
		n, err := strconv.Atoi(word)
		s.must(err)
		numbers = append(numbers, n)
	}
	return numbers
}

func (s *story) majorVersion(node *lab.Host) int {
	s.t.Helper()
	return s.numbers(s.sql(node, "SHOW server_version_num"))[0] / 10000
}

// slotsReady waits until the cluster is whole, with so many logical slots ready on every node.
func (s *story) slotsReady(primary *lab.Host, count int) {
	s.t.Helper()
	s.eventually(func() error { return primary.SlotsReady(s.ctx, count, s.Others(primary)...) })
	s.same("the primary", s.whole(), primary)
}

// openSuccessorOf also waits for the successor to let new sessions in.
func (s *story) openSuccessorOf(old *lab.Host) *lab.Host {
	s.t.Helper()
	successor := s.successorOf(old)
	s.eventually(func() error { return successor.Check(s.ctx, "/primary") })
	return successor
}

// slotComesToBe waits until a node's own report of a slot passes a test.
func (s *story) slotComesToBe(node *lab.Host, name, what string, test func(cluster.SlotStatus) bool) {
	s.t.Helper()
	s.eventually(func() error {
		status, err := node.Status(s.ctx)
		if err != nil {
			return err
		}
		slot := status.Slots.Find(name)
		return require(test(slot), "%s does not report slot %s as %s: %+v", node, name, what, slot)
	})
}

// outletTables get the same rows. Only the first has a primary key, so the second would take a row twice.
var outletTables = []string{"keyed", "bare"}

// An outlet is one database of the cluster, published to a subscriber outside it.
// Its publication, subscription and slot have the database's name.
type outlet struct {
	*story
	name       string
	subscriber *lab.Host
	version    int
	lastID     atomic.Int64
	// onePhase keeps the writers from preparing, and onePhaseTurns counts the turns that they have taken so.
	onePhase      atomic.Bool
	onePhaseTurns atomic.Int64
	// excused are rows that the cluster lost unacknowledged, and whose slot it reported as ahead.
	excused []int

	mu sync.Mutex
	// promised are the rows whose commit or preparation was acknowledged.
	promised map[int]bool
}

func (s *story) startSubscriber() *lab.Host {
	s.t.Helper()
	subscriber, err := s.StartOutsider(s.ctx, "wal_retrieve_retry_interval=200ms", "wal_receiver_timeout=3s", "wal_receiver_status_interval=1s")
	s.must(err)
	return subscriber
}

// newOutlet makes the database on both sides, with a publication that is still empty.
func (s *story) newOutlet(name string, primary, subscriber *lab.Host) *outlet {
	s.t.Helper()
	for _, host := range []*lab.Host{primary, subscriber} {
		s.sql(host, "CREATE DATABASE "+name)
		s.sqlIn(host, name, "CREATE TABLE keyed (id int PRIMARY KEY); CREATE TABLE bare (id int)")
	}
	s.sqlIn(primary, name, "CREATE PUBLICATION "+name)
	return &outlet{story: s, name: name, subscriber: subscriber, version: s.majorVersion(primary), promised: map[int]bool{}}
}

func (o *outlet) publish(primary *lab.Host) {
	o.t.Helper()
	o.sqlIn(primary, o.name, "ALTER PUBLICATION "+o.name+" ADD TABLE keyed, bare")
}

// subscribe asks for two_phase, which PostgreSQL holds back while the subscription has no table.
func (o *outlet) subscribe() {
	o.t.Helper()
	options := "copy_data = false"
	if o.version >= 15 {
		options += ", two_phase = true"
	}
	// An apply worker ignores connect_timeout, and would try a lost host for two minutes.
	conninfo := lab.Conninfo(o.name, o.Nodes...) + " tcp_user_timeout=1000"
	o.sqlIn(o.subscriber, o.name, fmt.Sprintf("CREATE SUBSCRIPTION %s CONNECTION '%s' PUBLICATION %[1]s WITH (%[3]s)", o.name, conninfo, options))
}

func (o *outlet) newRow() (id int, insert string) {
	id = int(o.lastID.Add(1))
	return id, fmt.Sprintf("INSERT INTO keyed VALUES (%d); INSERT INTO bare VALUES (%[1]d)", id)
}

func (o *outlet) promise(id int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.promised[id] = true
}

// prepare leaves a transaction open, and returns what commits it.
func (o *outlet) prepare(primary *lab.Host) (commit func(primary *lab.Host)) {
	o.t.Helper()
	id, insert := o.newRow()
	o.sqlIn(primary, o.name, fmt.Sprintf("BEGIN; %s; PREPARE TRANSACTION 'held %s %d'", insert, o.name, id))
	return func(primary *lab.Host) {
		o.t.Helper()
		o.sqlIn(primary, o.name, fmt.Sprintf("COMMIT PREPARED 'held %s %d'", o.name, id))
		o.promise(id)
	}
}

// commitAtPromotion has a session that is open on a standby commit a row the moment that it can, if it ever can.
func (o *outlet) commitAtPromotion(standby *lab.Host) {
	o.t.Helper()
	conn, err := standby.ConnectTo(o.ctx, o.name)
	o.must(err)
	o.t.Cleanup(func() { _ = conn.Conn().Close() })
	_, insert := o.newRow()
	conn.Exec(context.WithoutCancel(o.ctx),
		"DO $$ BEGIN WHILE pg_is_in_recovery() LOOP PERFORM pg_sleep(0.001); COMMIT; END LOOP; COMMIT; "+insert+"; END $$")
}

// startWriting has a writer wait at each node for it to take writes.
func (o *outlet) startWriting() {
	ctx, stop := context.WithCancel(o.ctx)
	var writers sync.WaitGroup
	o.t.Cleanup(func() { stop(); writers.Wait() })
	for _, node := range o.Nodes {
		writers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
				if conn, err := node.ConnectTo(ctx, o.name); err == nil {
					_ = o.writeOn(ctx, conn) // faults break sessions; an audit notices if writes do not resume
					_ = conn.Close(ctx)
				}
			}
		})
	}
}

func (o *outlet) writeOn(ctx context.Context, conn *pgconn.PgConn) (err error) {
	// After the first failure, run does nothing.
	run := func(statement string) (rows [][][]byte) {
		if err != nil {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
		defer cancel()
		var results []*pgconn.Result
		if results, err = conn.Exec(ctx, statement).ReadAll(); err != nil {
			return nil
		}
		return results[0].Rows
	}
	write := func(format string) {
		id, insert := o.newRow()
		if run(fmt.Sprintf(format, insert)); err == nil {
			o.promise(id)
		}
	}
	for len(run("SELECT WHERE pg_is_in_recovery()")) > 0 {
		time.Sleep(100 * time.Millisecond)
	}
	// Like a transaction manager, it first commits what an earlier session left in doubt.
	gid := "'writer " + o.name + "'"
	if len(run("SELECT FROM pg_prepared_xacts WHERE gid = "+gid)) > 0 {
		run("COMMIT PREPARED " + gid)
	}
	for ; err == nil; time.Sleep(40 * time.Millisecond) {
		if o.onePhase.Load() {
			if write("%s"); err == nil {
				o.onePhaseTurns.Add(1)
			}
			continue
		}
		write("BEGIN; %s; PREPARE TRANSACTION " + gid)
		write("%s")
		run("COMMIT PREPARED " + gid)
	}
	return err
}

// avoidHalfSentPhases keeps the writers from being between phases until resume, before 17.
// There a subscriber can get a phase that the cluster then loses, and stops with an error
// when it comes again. That is a stated limit, with a test of its own.
func (o *outlet) avoidHalfSentPhases() (resume func()) {
	o.t.Helper()
	if o.version < 17 {
		turns := o.onePhaseTurns.Load()
		o.onePhase.Store(true)
		o.eventually(func() error { return require(o.onePhaseTurns.Load() > turns, "nothing is written to %s", o.name) })
	}
	return func() { o.onePhase.Store(false) }
}

func (o *outlet) rows(host *lab.Host, table string) []int {
	o.t.Helper()
	return o.numbers(o.sqlIn(host, o.name, "SELECT string_agg(id::text, ' ' ORDER BY id) FROM "+table))
}

func (o *outlet) received(id int) error {
	return require(slices.Contains(o.rows(o.subscriber, "bare"), id), "row %d of %s has not reached the subscriber", id, o.name)
}

// lacking returns those of the wanted rows that are not among the sorted ones.
func lacking(wanted, sorted []int) []int {
	return slices.DeleteFunc(slices.Clone(wanted), func(id int) bool {
		_, found := slices.BinarySearch(sorted, id)
		return found
	})
}

// audit checks that the subscriber has every row of the primary once, and no other.
func (o *outlet) audit(primary *lab.Host, after string) {
	o.t.Helper()
	promised := func() []int {
		o.mu.Lock()
		defer o.mu.Unlock()
		return slices.Sorted(maps.Keys(o.promised))
	}
	before := len(promised())
	o.eventually(func() error {
		return require(len(promised()) > before, "after %s, nothing is written to %s", after, o.name)
	})
	var published []int
	acknowledged := promised()
	o.eventually(func() error { // one of them may still be only prepared
		published = o.rows(primary, "keyed")
		lost := lacking(acknowledged, published)
		return require(len(lost) == 0, "after %s, %s lacks the acknowledged rows %v of %s", after, primary, lost, o.name)
	})
	// Rows arrive in the order of their commits, so this one comes after all of those.
	last, insert := o.newRow()
	o.sqlIn(primary, o.name, insert)
	o.eventually(func() error { return o.received(last) })

	for _, table := range outletTables {
		got := o.rows(o.subscriber, table)
		missing, doubled := lacking(published, got), len(got)-len(slices.Compact(slices.Clone(got)))
		o.must(require(len(missing)+doubled == 0, "after %s, the subscriber's %s.%s has %d doubled rows, and lacks %v", after, o.name, table, doubled, missing))
		o.eventually(func() error {
			// The primary shows a commit only once it has the quorum's answer.
			extra := lacking(lacking(got, o.rows(primary, table)), o.excused)
			if len(extra) > 0 && o.version < 17 {
				if status, err := primary.Status(o.ctx); err == nil && status.Slots.Find(o.name).ConsumerAhead {
					o.excused, extra = slices.Sorted(slices.Values(append(o.excused, extra...))), nil
				}
			}
			return require(len(extra) == 0, "after %s, the subscriber's %s.%s has rows %v, which %s neither has nor reports", after, o.name, table, extra, primary)
		})
	}
}
