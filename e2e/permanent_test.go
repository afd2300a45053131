package e2e

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

const (
	declareCDC = `"cdc": {"type": "logical", "database": "postgres", "plugin": "test_decoding"}`
	copyReady  = "copies of logical slots are ready"
)

func logicalCluster() lab.Settings {
	return lab.Settings{"loop_wait": 1, "postgresql.parameters.wal_level": "logical", "postgresql.parameters.max_replication_slots": 12}
}

func slotColumn(name, column string) string {
	return fmt.Sprintf("SELECT %s FROM pg_replication_slots WHERE slot_name = '%s'", column, name)
}

// A consumer reads the table events through the slot cdc.
type consumer struct {
	s       *story
	written int
	read    []int
}

func (c *consumer) write(primary *lab.Host) {
	c.s.t.Helper()
	c.s.sql(primary, fmt.Sprintf("INSERT INTO events (id) SELECT generate_series(%d, %d)", c.written+1, c.written+10))
	c.written += 10
}

// drain reads all there is, and checks that no row has ever been missed.
func (c *consumer) drain(primary *lab.Host) {
	c.s.t.Helper()
	var ids string
	c.s.eventually(func() (err error) { // the agent may still be using the slot
		ids, err = primary.SQL(c.s.ctx, `SELECT string_agg(substring(data FROM 'public.events: INSERT: id\[integer\]:(\d+)'), ' ')
			FROM pg_logical_slot_get_changes('cdc', NULL, NULL)`)
		return err
	})
	for text := range strings.FieldsSeq(ids) {
		id, err := strconv.Atoi(text)
		c.s.must(err)
		c.read = append(c.read, id)
	}
	for id := 1; id <= c.written; id++ {
		c.s.must(require(slices.Contains(c.read, id), "the consumer missed row %d of %d on %s", id, c.written, primary))
	}
}

// awaitReady keeps consuming until the standbys have said that their copies are ready.
func (c *consumer) awaitReady(primary *lab.Host, since time.Time, standbys ...*lab.Host) {
	c.s.t.Helper()
	for _, standby := range standbys {
		c.s.eventually(func() error {
			if len(c.s.Log.Lines().Since(since).Of(standby).With(copyReady)) > 0 {
				return nil
			}
			c.drain(primary)
			time.Sleep(250 * time.Millisecond) // a consumer's pace
			return fmt.Errorf("the copy on %s is not ready", standby)
		})
	}
}

// copiesReach waits until every standby's slot is exactly where the primary's is.
func (s *story) copiesReach(primary *lab.Host, name, column string) {
	s.t.Helper()
	position := s.sql(primary, slotColumn(name, column))
	s.must(require(position != "", "%s has no slot %s", primary, name))
	for _, standby := range s.Others(primary) {
		s.becomes(standby, slotColumn(name, column), position)
	}
}

func TestPermanentSlotsSurviveASwitchoverAndAFailover(t *testing.T) {
	s, first := begin(t, lab.Options{SmallSegments: true, Dynamic: logicalCluster()})
	second := s.Others(first)[0]
	s.sql(first, "CREATE TABLE events (id int)")
	declared := time.Now()
	s.patchConfig(first, `{"ignore_slots": [{"name": "spared"}], "slots": {`+declareCDC+`,
		"archiver": {"type": "physical"}, "spared": {"type": "physical"}}}`)
	s.becomes(first, slotColumn("cdc", "confirmed_flush_lsn IS NOT NULL"), "t")
	c := &consumer{s: s}
	c.awaitReady(first, declared, s.Others(first)...)
	s.same("the primary", s.whole(), first)
	s.undisturbed(first)

	c.write(first)
	c.drain(first)
	s.sql(first, "SELECT pg_replication_slot_advance('archiver', pg_current_wal_flush_lsn())")
	c.write(first)
	// The unread rows can be decoded only with catalog rows that are now dead.
	s.sql(first, "ALTER TABLE events ADD note text", "VACUUM pg_class, pg_attribute")
	s.copiesReach(first, "cdc", "confirmed_flush_lsn")
	s.copiesReach(first, "archiver", "restart_lsn")
	archived := s.sql(first, slotColumn("archiver", "restart_lsn"))

	s.must(first.Switchover(s.ctx, second))
	s.same("the primary", s.whole(), second)
	s.must(second.Expect(s.ctx, slotColumn("archiver", "restart_lsn"), archived))
	c.write(second)
	c.drain(second)
	s.same("the number of rows read, with copies that had caught up", len(c.read), c.written)

	c.write(second)
	s.copiesReach(second, "cdc", "confirmed_flush_lsn")
	s.must(second.CrashDiverged(s.ctx))
	third := s.successorOf(second)
	c.write(third)
	c.drain(third)

	rewound := time.Now()
	s.must(second.StartAgent())
	c.awaitReady(third, rewound, second)
	s.same("the primary", s.whole(), third)
	s.sql(third, "SELECT pg_replication_slot_advance('archiver', pg_current_wal_flush_lsn())")
	s.copiesReach(third, "archiver", "restart_lsn")

	for _, node := range s.Nodes {
		s.sql(node, "SELECT pg_create_physical_replication_slot('users_own', true)")
	}
	s.sql(third, "SELECT pg_create_logical_replication_slot('users_logical', 'test_decoding')")
	s.patchConfig(third, `{"slots": null}`)
	const others = `SELECT string_agg(slot_name, ' ' ORDER BY slot_name::text COLLATE "C") FROM pg_replication_slots WHERE slot_name !~ '^pg\d$'`
	s.becomes(third, others, "spared users_logical users_own")
	for _, standby := range s.Others(third) {
		s.becomes(standby, others, "spared users_logical users_own")
	}
	// What cannot be dropped must not be left behind.
	s.sql(third, "SELECT pg_replication_slot_advance('spared', pg_current_wal_flush_lsn())")
	s.copiesReach(third, "spared", "restart_lsn")
	s.end()
}

func TestPermanentLogicalSlotIsNotStartedAfreshOnANewPrimary(t *testing.T) {
	s, first := begin(t, lab.Options{Nodes: 2, Dynamic: logicalCluster()})
	second := s.Others(first)[0]
	s.sql(first, "CREATE TABLE events (id int)")
	// With no free slot, the standby cannot have a copy.
	s.sql(second, `SELECT pg_create_physical_replication_slot('filler_' || i) FROM generate_series(1, 11) i`)
	declared := time.Now()
	s.patchConfig(first, `{"slots": {`+declareCDC+`}}`)
	s.logs(second, declared, "a logical slot is not ready for a failover")
	c := &consumer{s: s}
	c.write(first)

	s.stop(first, syscall.SIGTERM)
	s.same("the primary", s.successorOf(first), second)
	s.logs(second, declared, "a new slot would skip changes")
	s.must(second.Expect(s.ctx, slotColumn("cdc", "count(*)"), "0"))
	c.write(second)

	// The remedy that the warning gives.
	s.must(first.StartAgent())
	s.same("the primary", s.whole(), second)
	s.must(second.Switchover(s.ctx, first))
	s.same("the primary", s.whole(), first)
	c.drain(first)
	s.end()
}

// Patroni 3.0.2 publishes the positions of logical slots only.
func TestPatroniSharesPermanentSlotsWithPgbaton(t *testing.T) {
	s, theirs := begin(t, patroniOptions(2, logicalCluster()))
	ours := s.Others(theirs)[0]
	s.swap(ours, syscall.SIGKILL)
	s.whole()
	s.sql(theirs, "CREATE TABLE events (id int)")
	declared := time.Now()
	s.patchConfig(theirs, `{"slots": {`+declareCDC+`}}`)
	s.becomes(theirs, slotColumn("cdc", "confirmed_flush_lsn IS NOT NULL"), "t")
	c := &consumer{s: s}
	s.logs(ours, declared, "this is the last voter")
	s.ctl("restart", lab.Scope, ours.Name, "--force")
	c.awaitReady(theirs, declared, ours)
	s.whole()

	for _, turn := range [][2]*lab.Host{{theirs, ours}, {ours, theirs}} {
		leader, standby := turn[0], turn[1]
		c.write(leader)
		c.drain(leader)
		c.write(leader)
		s.copiesReach(leader, "cdc", "confirmed_flush_lsn")
		s.switchOverByREST(leader, standby)
		s.same("the primary", s.whole(), standby)
		c.drain(standby)
	}
	s.end()
}

func TestPermanentSlotsFollowAStandbyLeader(t *testing.T) {
	s := stage(t, lab.Options{Dynamic: lab.Settings{"loop_wait": 1}})
	origin, leader, follower := s.Nodes[0], s.Nodes[1], s.Nodes[2]
	for _, node := range s.Others(origin) {
		s.configure(node, lab.Settings{
			"scope": "far", "restapi.auth": "admin:sesame", "bootstrap.dcs.slots.archiver.type": "physical",
			"bootstrap.dcs.standby_cluster.host": origin.IP, "bootstrap.dcs.standby_cluster.port": 5432,
		})
	}
	s.credential = url.UserPassword("admin", "sesame")
	s.must(origin.StartAgent())
	s.must(leader.StartAgent())
	s.eventually(func() error { return leader.Check(s.ctx, "/standby-leader") })
	s.must(follower.StartAgent())
	for _, node := range s.Others(origin) {
		s.becomes(node, slotColumn("archiver", "count(*)"), "1")
	}

	position := s.sql(origin, "CREATE TABLE t ()", "SELECT pg_current_wal_flush_lsn()")
	s.sql(origin, "CREATE TABLE beyond AS SELECT 1")
	s.becomes(follower, "TABLE beyond", "1")
	s.sql(leader, "SELECT pg_replication_slot_advance('archiver', '"+position+"')")
	s.becomes(follower, slotColumn("archiver", "restart_lsn"), position)

	s.patchConfig(leader, `{"slots": null}`)
	for _, node := range s.Others(origin) {
		s.becomes(node, slotColumn("archiver", "count(*)"), "0")
	}
}
