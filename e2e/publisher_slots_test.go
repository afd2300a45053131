package e2e

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A backlog is what a consumer that is away has yet to read from the slot backlog.
type backlog struct {
	*story
	written int
	// read is the last row that the consumer has confirmed.
	read int
}

// startBacklog keeps the table apart from the ledger, whose rows would all have to be decoded too.
func (s *story) startBacklog(primary *lab.Host) *backlog {
	s.t.Helper()
	s.sql(primary, "CREATE DATABASE shop")
	s.sqlIn(primary, "shop", "CREATE TABLE events (id int)")
	s.createSlot(primary, "backlog")
	return &backlog{story: s}
}

func (s *story) createSlot(primary *lab.Host, name string) {
	s.t.Helper()
	s.sqlIn(primary, "shop", "SELECT pg_create_logical_replication_slot('"+name+"', 'test_decoding')")
}

// write returns a position past its rows. They can be decoded only with catalog rows that it leaves dead.
func (b *backlog) write(primary *lab.Host) wal.LSN {
	b.t.Helper()
	b.written += 10
	end, err := wal.ParseLSN(b.sqlIn(primary, "shop", fmt.Sprintf("INSERT INTO events (id) SELECT generate_series(%d, %d)", b.written-9, b.written),
		fmt.Sprintf("ALTER TABLE events ADD note%d text", b.written), "VACUUM pg_class, pg_attribute", "SELECT pg_current_wal_flush_lsn()"))
	b.must(err)
	return end
}

// isWhole checks, without consuming anything, that the slot gives just the unread rows, once and in order.
func (b *backlog) isWhole(primary *lab.Host, after string) {
	b.t.Helper()
	b.write(primary)
	var ids string
	b.eventually(func() (err error) { // the agent may be using the slot
		ids, err = primary.SQLIn(b.ctx, "shop", `SELECT string_agg(substring(data FROM 'public.events: INSERT: id\[integer\]:(\d+)'), ' ')
			FROM pg_logical_slot_peek_changes('backlog', NULL, NULL)`)
		return err
	})
	var want []int
	for id := b.read + 1; id <= b.written; id++ {
		want = append(want, id)
	}
	b.must(require(slices.Equal(b.numbers(ids), want), "after %s, the slot on %s gives rows %s, not %d to %d", after, primary, ids, b.read+1, b.written))
}

// report connects as the consumer, reads up to a position, says that it has flushed that much, and leaves.
func (b *backlog) report(primary *lab.Host, flushed wal.LSN) {
	b.t.Helper()
	config, err := pgconn.ParseConfig(lab.Conninfo("shop", primary) + " sslmode=disable replication=database")
	b.must(err)
	config.DialFunc = b.Dial
	// A standby status update: written, flushed, applied, the time, and no wish for a reply.
	update := []byte{'r'}
	for _, field := range []wal.LSN{flushed, flushed, flushed, 0} {
		update = binary.BigEndian.AppendUint64(update, uint64(field))
	}
	b.eventually(func() error { // the agent may be using the slot
		conn, err := pgconn.ConnectConfig(b.ctx, config)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close(b.ctx) }()
		// The server takes the update before it answers the end of the stream.
		conn.Frontend().Send(&pgproto3.Query{String: "START_REPLICATION SLOT backlog LOGICAL 0/0"})
		for said := false; ; {
			if err := conn.Frontend().Flush(); err != nil {
				return err
			}
			message, err := conn.ReceiveMessage(b.ctx)
			switch message := message.(type) {
			case nil:
				return err
			case *pgproto3.ErrorResponse:
				return errors.New(message.Message)
			case *pgproto3.CopyData:
				// A change and a keepalive both begin with a position.
				if !said && wal.LSN(binary.BigEndian.Uint64(message.Data[1:])) >= flushed {
					conn.Frontend().Send(&pgproto3.CopyData{Data: append(update, 0)})
					conn.Frontend().Send(&pgproto3.CopyDone{})
					said = true
				}
			case *pgproto3.CopyDone:
				return nil
			}
		}
	})
}

// crowd takes every free slot of a standby, so that it can copy no more, and returns what frees them.
func (s *story) crowd(standby *lab.Host) (relieve func()) {
	s.t.Helper()
	s.sql(standby, `SELECT pg_create_physical_replication_slot('filler' || n)
		FROM generate_series(1, current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots)) n`)
	return func() {
		s.t.Helper()
		s.sql(standby, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name ~ '^filler'")
	}
}

const logicalSlotNames = "SELECT string_agg(slot_name, ' ' ORDER BY slot_name) FROM pg_replication_slots WHERE slot_type = 'logical' AND NOT temporary"

func TestLogicalPublisherKeepsASlotWhileItsConsumerIsAway(t *testing.T) {
	options := publishingCluster(3)
	options.Dynamic["ignore_slots"] = []any{map[string]string{"name": "ignored"}}
	s, first := begin(t, options)
	b := s.startBacklog(first)
	s.createSlot(first, "dropped")
	s.createSlot(first, "ignored")
	s.slotsReady(first, 2)
	s.ctlComesToSay("Logical slots on pg3: 2 of 2 ready", "explain")
	s.must(require(!strings.Contains(s.ctl("slots"), "ignored"), "pgbatonctl slots shows a slot that matches ignore_slots"))
	for _, standby := range s.Others(first) {
		s.must(standby.Expect(s.ctx, logicalSlotNames, "backlog dropped"))
	}

	s.eventually(func() error { // the agent may be using the slot
		_, err := first.SQL(s.ctx, "SELECT pg_drop_replication_slot('dropped')")
		return err
	})
	for _, standby := range s.Others(first) {
		s.becomes(standby, logicalSlotNames, "backlog")
	}

	// The consumer goes back on its word. Before 17, so may the primary's slot when it restarts.
	older, highest := b.write(first), b.write(first)
	b.read = b.written
	b.write(first)
	slotsAt := func(position wal.LSN, nodes []*lab.Host) (err error) {
		for _, node := range nodes {
			err = errors.Join(err, node.Expect(s.ctx, slotColumn("backlog", "confirmed_flush_lsn"), position.String()))
		}
		return err
	}
	copiesStay := func() error { return slotsAt(highest, s.Others(first)) }
	for _, position := range []wal.LSN{older, highest} {
		s.eventually(func() error {
			// PostgreSQL leaves a copy alone while the original's restart_lsn is older, and each visit moves that on.
			b.report(first, position)
			return slotsAt(position, s.Nodes)
		})
	}
	b.report(first, older)
	s.restartPostgres(first)
	s.must(copiesStay())
	s.slotsReady(first, 1)
	t.Logf("the consumer confirmed %s and then %s; the restarted primary has %s", highest, older, s.sql(first, slotColumn("backlog", "confirmed_flush_lsn")))
	s.throughout(2*time.Second, copiesStay)

	s.must(first.CrashDiverged(s.ctx))
	second := s.openSuccessorOf(first)
	b.isWhole(second, "a failover")
	s.must(second.Expect(s.ctx, logicalSlotNames, "backlog"))

	mended, cloned := time.Now(), s.Others(first, second)[0]
	s.must(first.StartAgent())
	s.logs(first, mended, "rewinding")
	s.slotsReady(second, 1)
	s.ctl("reinit", lab.Scope, cloned.Name, "--force", "--wait")
	s.logs(cloned, mended, "cloning")
	s.slotsReady(second, 1)

	// Of two standbys with the same WAL, the first by name would win, but for a slot that it lacks.
	crowded, fit := s.Others(second)[0], s.Others(second)[1]
	relieve := s.crowd(crowded)
	s.createSlot(second, "late")
	s.eventually(func() error { return second.SlotsReady(s.ctx, 2, fit) })
	s.whole()
	s.ctlComesToSay("Failover: "+fit.Name+" would take over, and lose no commit\n\n", "explain")
	s.ctlComesToSay(crowded.Name+": late (unready): ", "slots")
	s.stopWrites()
	s.sql(second, "CHECKPOINT")
	s.eventually(func() error { return second.Feeds(s.ctx, crowded, fit) })
	s.must(second.Kill(lab.PostgreSQL))
	s.openWriters()
	s.same("the successor", s.openSuccessorOf(second), fit)
	relieve()
	s.slotsReady(fit, 2)

	// One of these two was rewound, and the other cloned.
	b.isWhole(fit, "a second failover")
	s.must(fit.Switchover(s.ctx, crowded))
	s.same("the primary", s.whole(), crowded)
	b.isWhole(crowded, "a switchover")
	s.end()
}

func TestLogicalPublisherLosesASlotOnlyWithConsent(t *testing.T) {
	s, first := begin(t, publishingCluster(2))
	second := s.Others(first)[0]
	started := s.startedAt(second)
	b := s.startBacklog(first)
	b.write(first)
	explained := func(slot cluster.SlotStatus) bool { return slot.State == cluster.SlotUnready && slot.Problem != "" }
	if s.majorVersion(first) < 17 {
		s.slotComesToBe(second, "backlog", "unready", explained)
		s.throughout(2*time.Second, func() error { return second.Expect(s.ctx, "SELECT pg_postmaster_start_time()", started) })
		s.ctlComesToSay("pgbatonctl restart", "slots")
	} else {
		s.slotsReady(first, 1)
		s.same("the start of the standby", s.startedAt(second), started)
	}
	s.undisturbed(first)
	s.ctlSays("Success: rolling restart", "restart", lab.Scope, "--rolling", "--force")
	s.slotsReady(second, 1)
	b.isWhole(second, "a rolling restart")
	s.measures(first, map[string]float64{"pgbaton_slot_ready": 1, "pgbaton_slot_lost": 0, "pgbaton_failover_slots_at_risk": 0})
	s.must(require(!strings.Contains(s.serves(second, "/metrics", "pgbaton_slot_retained_bytes{"), fmt.Sprintf(
		`pgbaton_slot_retained_bytes{database="shop",name=%q,scope="lab",slot="backlog"} 0`+"\n", second.Name)), "a slot with a backlog retains no WAL"))

	relieve := s.crowd(first)
	s.createSlot(second, "doomed")
	s.slotComesToBe(first, "doomed", "unready", explained)
	s.ctlComesToSay("but a failover could lose logical slots: doomed\n", "explain")
	s.serves(first, "/explain", `"slots_at_risk":["doomed"]`)
	started = s.startedAt(second)
	s.ctlFails("--accept-slot-loss", "switchover", "--force")
	s.same("the writer", s.acknowledged(), second)
	s.same("the start of the primary", s.startedAt(second), started)

	s.ctlSays("Successfully switched over", "switchover", "--force", "--accept-slot-loss")
	relieve()
	s.same("the primary", s.whole(), first)
	s.slotComesToBe(first, "doomed", "lost", func(slot cluster.SlotStatus) bool { return slot.State == cluster.SlotLost })
	s.ctlComesToSay(first.Name+": doomed (lost): ", "slots")
	s.serves(first, "/metrics", fmt.Sprintf(`pgbaton_slot_lost{database="shop",name=%q,scope="lab",slot="doomed"} 1`, first.Name))
	b.isWhole(first, "a forced switchover")
	s.throughout(2*time.Second, func() error { return first.Expect(s.ctx, logicalSlotNames, "backlog") })
	s.end()
}
