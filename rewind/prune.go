package rewind

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/pgbaton/pgbaton/internal/lazy"
	"github.com/pgbaton/pgbaton/internal/wal"
)

var replayStart = lazy.Regexp(`(?m)^START WAL LOCATION: (\w+/\w+)`)

// pruneCopiedWAL deletes the segments that nobody needs, before they cost a
// write to disk: pg_rewind copies all that the source has. It keeps those from
// the start of replay, or from what the source's slots hold if that is older,
// up to the minimum recovery point. Later WAL is streamed.
func (r *Repairer) pruneCopiedWAL(dataDir string, heldBySlots, minRecovery wal.LSN) error {
	label, err := os.ReadFile(filepath.Join(dataDir, "backup_label"))
	if err != nil {
		return err
	}
	match := replayStart().FindSubmatch(label)
	if match == nil {
		return fmt.Errorf("%w: pg_rewind's backup_label does not say where replay starts", ErrCannotRewind)
	}
	oldest, err := wal.ParseLSN(string(match[1]))
	if err != nil {
		return err
	}
	if heldBySlots != 0 {
		oldest = min(oldest, heldBySlots)
	}
	g, walDir := r.dir.Geometry(), filepath.Join(dataDir, "pg_wal")
	entries, err := os.ReadDir(walDir)
	for _, entry := range entries {
		name := entry.Name()
		if start, isSegment := g.ParseSegmentName(name); isSegment && (start.LSN < g.SegmentStart(oldest) || start.LSN > minRecovery) {
			err = errors.Join(err, forgetArchiveStatus(walDir, name), os.Remove(filepath.Join(walDir, name)))
		}
	}
	return err
}
