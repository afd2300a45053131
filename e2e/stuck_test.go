package e2e

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

func TestAStandbyThatAnswersButDoesNotReplayLeavesServiceAndIsRepaired(t *testing.T) {
	s, primary := begin(t, lab.Options{Dynamic: lab.Settings{"standby_stall_timeout": 2}})
	stuck, began := s.Others(primary)[0], time.Now()

	s.must(stuck.Freeze(lab.Backend("startup")))
	var unrouted, dropped bool
	s.eventually(func() error {
		unrouted = unrouted || stuck.Check(s.ctx, "/replica") != nil
		dropped = dropped || !slices.Contains(s.voters(), stuck.Name)
		return errors.Join(require(unrouted, "%s stays on /replica", stuck), require(dropped, "%s stays a voter", stuck))
	})

	// Nobody thaws it: the agent has to restart it.
	s.whole()
	s.undisturbed(primary)
	s.end()
	s.noCloneSince(began)
}

// holdsHalfARecord is true on a standby whose WAL ends inside a record, at the
// end of a 1 MB segment.
const holdsHalfARecord = `SELECT (received - '0/0') % 1048576 = 0 AND received - pg_last_wal_replay_lsn() > 500000
	FROM pg_last_wal_receive_lsn() received`

func TestARecordTornByAFailoverStrandsNoStandby(t *testing.T) {
	s, primary := begin(t, lab.Options{SmallSegments: true, Dynamic: lab.Settings{"postgresql.parameters.wal_buffers": "256kB"}})
	began := time.Now()

	// Any commit would flush the record's second half.
	s.stopWrites()
	s.must(primary.Freeze(lab.Backend("walwriter")))
	s.eventually(func() error {
		s.sql(primary, "SELECT pg_switch_wal()", "SELECT pg_logical_emit_message(false, 'torn', repeat('x', 1350000))")
		// Waking the senders is the frozen WAL writer's job.
		s.must(primary.Signal(syscall.SIGHUP, lab.Backend("walsender")))
		ctx, cancel := context.WithTimeout(s.ctx, 3*time.Second)
		defer cancel()
		standbys := s.Others(primary)
		return lab.Until(ctx, func() error {
			return errors.Join(standbys[0].Expect(ctx, holdsHalfARecord, "t"), standbys[1].Expect(ctx, holdsHalfARecord, "t"))
		})
	})
	s.must(primary.Kill(lab.PostgreSQL))

	s.openWriters()
	successor := s.successorOf(primary)
	s.whole()
	// A standby left with the fragment would fail when the primary gets that far.
	s.sql(successor, emitWAL(3<<20))
	s.end()
	s.noCloneSince(began)
	s.neverLogged("PANIC")
}

func TestARecordTornByAFullDiskStrandsNoStandby(t *testing.T) {
	s := stage(t, lab.Options{SmallSegments: true, SeparateWAL: true, Dynamic: lab.Settings{
		"postgresql.parameters.wal_recycle": "off",
		"postgresql.parameters.wal_buffers": "256kB",
	}})
	primary := s.Nodes[0]
	for _, standby := range s.Others(primary) {
		s.configure(standby, lab.Settings{"tags.nofailover": true})
	}
	s.must(primary.Mount(s.ctx, s.WALVolume, 256))
	s.launchLedBy(primary)

	s.stopWrites()
	filled := time.Now()
	s.must(primary.Resize(s.ctx, s.WALVolume, 8))
	// With the postmaster held, the WAL senders outlive the crash and ship what was flushed.
	session, err := primary.Connect(s.ctx)
	s.must(err)
	s.must(primary.Freeze(lab.Postmaster))
	_, err = session.Exec(s.ctx, emitWAL(24<<20)).ReadAll()
	s.must(require(err != nil, "a record larger than the disk was written"))
	s.must(primary.Signal(syscall.SIGHUP, lab.Backend("walsender")))
	for _, standby := range s.Others(primary) {
		s.becomes(standby, holdsHalfARecord, "t")
	}
	s.must(primary.Thaw())
	s.logs(primary, filled, "No space left on device")
	s.logs(primary, filled, "campaigning")

	s.must(primary.Resize(s.ctx, s.WALVolume, 200))
	s.openWriters()
	s.same("the primary", s.whole(), primary)
	s.sql(primary, emitWAL(24<<20))
	s.end()
	s.noCloneSince(filled)
}
