package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// handovers counts how often the durable commits have moved to another node.
func (s *story) handovers() (count int) {
	writer := ""
	for _, ack := range s.writes.Acks() {
		if ack.Durable && ack.Server != writer {
			writer, count = ack.Server, count+1
		}
	}
	return count - 1
}

// hangWALFlush stops a backend inside a flush, holding the lock that all
// others need for theirs, which is what a hung disk does to it.
func (s *story) hangWALFlush(primary *lab.Host) {
	s.t.Helper()
	// commit_delay is spent with that lock held.
	go func() {
		_, _ = primary.SQL(s.ctx, "CREATE TABLE beats ()", "SET synchronous_commit = local", "SET commit_siblings = 0",
			"SET commit_delay = 100000", "DO $$ BEGIN LOOP INSERT INTO beats DEFAULT VALUES; COMMIT; END LOOP; END $$")
	}()
	s.eventually(func() error {
		s.must(primary.Thaw())
		time.Sleep(50 * time.Millisecond)
		if err := primary.Freeze(lab.Backend(") DO")); err != nil {
			return err
		}
		time.Sleep(200 * time.Millisecond)
		flushed := s.sql(primary, "SELECT pg_current_wal_flush_lsn()")
		time.Sleep(300 * time.Millisecond)
		return primary.Expect(s.ctx, "SELECT pg_current_wal_flush_lsn() FROM pg_stat_activity WHERE wait_event = 'WALWrite' LIMIT 1", flushed)
	})
}

func TestAPrimaryThatAnswersButCannotFlushHandsOver(t *testing.T) {
	s, primary := begin(t, lab.Options{SmallSegments: true, Dynamic: lab.Settings{"primary_hang_timeout": 4}})
	began := time.Now()
	s.hangWALFlush(primary)
	s.successorOf(primary)
	s.logs(primary, began, "primary_hang_timeout")
	s.end()
}

func TestFullWALVolumesCauseOneHandoverAndThenAWait(t *testing.T) {
	s := stage(t, lab.Options{SmallSegments: true, SeparateWAL: true, Dynamic: lab.Settings{"postgresql.parameters.wal_recycle": "off"}})
	for _, node := range s.Nodes {
		s.must(node.Mount(s.ctx, s.WALVolume, 256))
	}
	first := s.launch()
	fill := func(primary *lab.Host, nodes ...*lab.Host) {
		t.Helper()
		filled := time.Now()
		for _, node := range nodes {
			s.eventually(func() error { return node.Resize(s.ctx, s.WALVolume, 0) })
		}
		_, _ = primary.SQL(s.ctx, emitWAL(24<<20))
		s.logs(primary, filled, "No space left on device")
	}

	fill(first, first)
	second := s.successorOf(first)
	s.throughout(pastFailover, func() error { return require(s.acknowledged() == second, "the role has left %s", second) })
	s.same("the number of handovers", s.handovers(), 1)

	fill(second, s.Others(first)...)
	full := time.Now()
	time.Sleep(pastFailover)
	s.must(require(s.handovers() <= len(s.Nodes), "the role has moved %d times", s.handovers()))
	// Waits that double from 100 ms allow about six.
	tries := len(s.Log.Lines().Since(full).With("promoting: I won"))
	s.must(require(tries <= 12, "%d promotions were tried on full disks", tries))
	s.eventually(func() error {
		var doing []string
		for _, node := range s.Nodes {
			status, err := node.Status(s.ctx)
			s.must(err)
			doing = append(doing, status.Doing)
		}
		return require(strings.Contains(strings.Join(doing, " "), "space"), "no status names the full disk: %q", doing)
	})

	for _, node := range s.Nodes {
		s.must(node.Resize(s.ctx, s.WALVolume, 200))
	}
	s.end()
}

func TestACrashLoopMovesTheRoleButNotForEver(t *testing.T) {
	s, primary := begin(t, lab.Options{Nodes: 2, SmallSegments: true})
	// The fault follows the role. Each node hands over once, and then stays.
	for crash, moves := range []bool{true, true, false, false} {
		crashed := time.Now()
		s.must(primary.Kill(lab.Backend("walwriter")))
		s.logs(primary, crashed, "PostgreSQL is not running")
		next := s.whole()
		s.same(fmt.Sprint("whether the role moved on crash ", crash+1), next != primary, moves)
		primary = next
	}
	s.end()
}

// hangWhile is a command that hangs for as long as a file exists.
func hangWhile(flag string) string { return fmt.Sprintf("while [ -e %s ]; do sleep 0.2; done", flag) }

func TestABlockedShutdownDoesNotStopASwitchover(t *testing.T) {
	s := stage(t, lab.Options{SmallSegments: true})
	flag := filepath.Join(s.Shared, "hang")
	for _, node := range s.Nodes {
		s.configure(node, lab.Settings{
			"postgresql.parameters.archive_mode":    "on",
			"postgresql.parameters.archive_command": hangWhile(flag) + "; cp %p " + s.Shared + "/%f",
		})
	}
	primary := s.launch()

	// A replication client stops confirming.
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	go func() { _, _ = s.Clients.Run(ctx, "pg_receivewal", "--no-loop", "-h", primary.IP, "-D", s.WALVolume) }()
	s.becomes(primary, "SELECT state FROM pg_stat_replication WHERE application_name = 'pg_receivewal'", "streaming")
	s.must(s.Clients.Freeze(lab.Program("pg_receivewal")))
	s.must(primary.Switchover(s.ctx, nil))
	next := s.whole()

	// The archive stops answering.
	s.must(os.WriteFile(flag, nil, 0o644))
	segment := s.sql(next, emitWAL(100), "SELECT pg_walfile_name(pg_switch_wal())")
	s.must(next.Switchover(s.ctx, nil))
	s.successorOf(next)
	s.must(os.Remove(flag))
	s.end()
	s.awaitArchived(segment)
}

func TestAHungRestoreCommandDoesNotStopAFailover(t *testing.T) {
	s := stage(t, lab.Options{SmallSegments: true})
	flag := filepath.Join(s.Shared, "hang")
	for _, node := range s.Nodes {
		s.configure(node, lab.Settings{"postgresql.recovery_conf.restore_command": hangWhile(flag) + "; exit 1"})
	}
	primary := s.launch()

	s.must(os.WriteFile(flag, nil, 0o644))
	s.must(primary.Kill(lab.PostgreSQL))
	successor := s.successorOf(primary)
	s.must(s.hasAll(successor, s.writes))
	// Nor does it leave the new commits on one node.
	third := s.Others(primary, successor)[0]
	s.eventually(func() error { return s.hasAll(third, s.writes) })
	s.must(os.Remove(flag))
	s.end()
}

func TestBlockedReplayRefusesASwitchoverButNotAFailover(t *testing.T) {
	s, primary := begin(t, lab.Options{SmallSegments: true, Dynamic: lab.Settings{"postgresql.parameters.max_standby_streaming_delay": -1}})
	s.sql(primary, "CREATE TABLE report AS SELECT 1 AS n")
	s.whole()
	standbys := s.Others(primary)
	for _, standby := range standbys {
		go func() { _, _ = standby.SQL(s.ctx, "SELECT pg_sleep(3600) FROM report") }()
		s.becomes(standby, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'", "1")
	}
	s.sql(primary, "DROP TABLE report")
	for _, standby := range standbys {
		s.eventually(func() error {
			status, err := standby.Status(s.ctx)
			return require(err == nil && status.Lag != nil && status.Lag.Seconds > 2, "%s is not behind", standby)
		})
	}

	err := primary.Switchover(s.ctx, standbys[0])
	s.must(require(err != nil && strings.Contains(err.Error(), "behind in replay"), "a switchover to a laggard gave: %v", err))
	s.acknowledged()
	s.undisturbed(primary)

	s.must(primary.Lose(s.ctx))
	s.successorOf(primary)
	s.must(primary.Mend(s.ctx))
	s.end()
}
