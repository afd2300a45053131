package e2e

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// emitWAL is a statement that commits about so many bytes of WAL, and no data.
func emitWAL(bytes int) string {
	return fmt.Sprintf("SELECT pg_logical_emit_message(true, 'filler', repeat('x', %d))", bytes)
}

// churn writes WAL, with checkpoints that recycle whatever nothing holds.
func (s *story) churn(primary *lab.Host, megabytes int) {
	s.t.Helper()
	const step = 8
	for range megabytes / step {
		s.sql(primary, emitWAL(step<<20), "CHECKPOINT")
	}
}

// useArchive gives all nodes one WAL archive.
func (s *story) useArchive() {
	s.t.Helper()
	for _, node := range s.Nodes {
		s.configure(node, lab.Settings{
			"postgresql.parameters.archive_mode":       "on",
			"postgresql.parameters.archive_command":    fmt.Sprintf("cp %%p %[1]s/%[2]s && mv %[1]s/%[2]s %[1]s/%%f", s.Shared, node),
			"postgresql.recovery_conf.restore_command": fmt.Sprintf("cp %s/%%f %%p 2>/dev/null", s.Shared),
		})
	}
}

func (s *story) awaitArchived(segment string) {
	s.t.Helper()
	s.eventually(func() error {
		_, err := os.Stat(filepath.Join(s.Shared, segment))
		return err
	})
}

// crashBeyondRewind leaves the primary dead and diverged, and without the WAL
// of the last checkpoint that it shares with the others. It returns its successor.
func (s *story) crashBeyondRewind(primary *lab.Host) *lab.Host {
	s.t.Helper()
	segment := s.sql(primary, "CHECKPOINT", "SELECT redo_wal_file FROM pg_control_checkpoint()")
	s.sql(primary, emitWAL(3<<20))
	if s.sql(primary, "SHOW archive_mode") == "on" {
		s.awaitArchived(segment)
	}
	s.whole()
	// A checkpoint of its own lets it start without that segment.
	s.must(primary.CrashDiverged(s.ctx, "CHECKPOINT"))
	s.run(primary, "rm", filepath.Join(s.DataDir, "pg_wal", segment))
	return s.successorOf(primary)
}
