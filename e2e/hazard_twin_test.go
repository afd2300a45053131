package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// stageForeignTimeline leaves a stranger's timeline 2 in the archive, and the standby late stopped.
func stageForeignTimeline(t *testing.T) (s *story, primary, late *lab.Host) {
	s = stage(t, lab.Options{SmallSegments: true})
	s.useArchive()
	primary = s.launch()
	late = s.Others(primary)[0]
	// It stops before the fork, so the foreign branch fits its WAL.
	s.must(late.Kill(lab.Agent, lab.Guard, lab.PostgreSQL))

	// Somebody tries out a backup, and leaves archiving on.
	s.run(s.Clients, "pg_basebackup", "-h", primary.IP, "-D", s.DataDir, "--checkpoint=fast", "--no-sync")
	s.run(s.Clients, "touch", filepath.Join(s.DataDir, "standby.signal"))
	s.run(s.Clients, "pg_ctl", "start", "-D", s.DataDir, "-l", filepath.Join(s.Home, "copy.log"),
		"-o", "-c synchronous_standby_names= -c primary_conninfo= -c restore_command= -c archive_command='cp %p "+s.Shared+"/%f'")
	s.run(s.Clients, "pg_ctl", "promote", "-D", s.DataDir)
	s.awaitArchived(s.sql(s.Clients, "CREATE TABLE diverged ()", "SELECT pg_walfile_name(pg_switch_wal())"))
	s.awaitArchived("00000002.history")
	s.run(s.Clients, "pg_ctl", "stop", "-D", s.DataDir, "-m", "immediate")
	return s, primary, late
}

func TestAReturningStandbyIgnoresWhatTheOldPrimaryArchivedPastTheFork(t *testing.T) {
	s := stage(t, lab.Options{SmallSegments: true})
	s.useArchive()
	primary, heir, late := s.Nodes[0], s.Nodes[1], s.Nodes[2]
	s.configure(heir, nil) // or it might fetch the last segment before it is elected
	s.launchLedBy(primary)
	s.must(late.Kill(lab.Agent, lab.Guard, lab.PostgreSQL))
	s.whole(late)

	s.must(primary.CrashDiverged(s.ctx, "SELECT pg_switch_wal()", `DO $$ BEGIN
		WHILE EXISTS (SELECT FROM pg_ls_archive_statusdir() WHERE name LIKE '%.ready') LOOP PERFORM pg_sleep(0.01); END LOOP; END $$`))
	s.same("the successor", s.successorOf(primary), heir)
	returned := time.Now()
	s.must(late.StartAgent())
	s.eventually(func() error { return late.Check(s.ctx, "/health") })
	s.eventually(func() error {
		s.must(late.Expect(s.ctx, lab.DivergedTables, "0"))
		return s.hasAll(late, s.writes)
	})
	s.must(primary.StartAgent())
	s.end()
	s.noCloneSince(returned)
}

func TestAHungArchiveDoesNotStopACandidateFromCatchingUp(t *testing.T) {
	s := stage(t, lab.Options{SmallSegments: true})
	primary, heir, further := s.Nodes[0], s.Nodes[1], s.Nodes[2]
	flag := filepath.Join(s.Shared, "hang")
	s.configure(heir, lab.Settings{"postgresql.recovery_conf.restore_command": hangWhile(flag) + "; exit 1"})
	s.configure(further, lab.Settings{"tags.nofailover": true})
	s.launchLedBy(primary)

	s.must(heir.CutPort(s.ctx, 5432, primary))
	s.sql(primary, "CREATE TABLE only_on_one_standby ()")
	s.must(os.WriteFile(flag, nil, 0o644))
	s.must(primary.Kill(lab.Agent, lab.Guard, lab.PostgreSQL))
	s.same("the successor", s.successorOf(primary), heir)
	s.sql(heir, "TABLE only_on_one_standby")

	s.must(os.Remove(flag))
	s.must(heir.Reconnect(s.ctx))
	s.must(primary.StartAgent())
	s.end()
}

func TestAPromotionSkipsATimelineNumberThatTheArchiveHolds(t *testing.T) {
	s, primary, late := stageForeignTimeline(t)
	returned := time.Now()
	s.must(late.StartAgent())
	s.whole()
	s.failsOver(primary, func() error { return primary.Kill(lab.PostgreSQL) })
	s.must(s.end().Expect(s.ctx, "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)", "00000003"))
	for _, node := range s.Nodes {
		s.must(node.Expect(s.ctx, lab.DivergedTables, "0"))
	}
	s.none("replay of the foreign branch", s.Log.Lines().Since(returned).With(`restored log file "000000020`))
	s.noCloneSince(returned)
}
