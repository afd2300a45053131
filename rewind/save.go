package rewind

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/durable"
	"github.com/pgbaton/pgbaton/internal/wal"
)

const (
	savedName      = "saved-wal"
	savedLayout    = "20060102T150405.000000Z"
	savedRetention = 14 * 24 * time.Hour
)

// saveWAL keeps the segments past fork, those not yet archived and the history
// files. Unarchived segments that end before fork are marked for TendSavedWAL.
func (r *Repairer) saveWAL(ctx context.Context, fork wal.Position, keep func(from, to string) error) (path string, err error) {
	entries, err := os.ReadDir(r.dir.WALDir())
	if err != nil {
		return "", err
	}
	saved, err := r.newSavedDir()
	if err != nil {
		return "", err
	}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("cannot save WAL in %s, so none was removed: %w", saved, err), os.RemoveAll(saved))
		}
	}()
	files := 0
	for _, entry := range entries {
		name := entry.Name()
		wanted, archive, err := r.worthSaving(name, fork)
		if err == nil && wanted {
			files++
			err = keep(filepath.Join(r.dir.WALDir(), name), filepath.Join(saved, name))
		}
		if err == nil && archive {
			err = os.WriteFile(filepath.Join(saved, name+readySuffix), nil, 0o600)
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return "", err
		}
	}
	if files == 0 {
		return "", os.Remove(saved)
	}
	r.log.Info("saved diverged and unarchived WAL", "path", saved, "files", files, "fork", fork.String(),
		"until", time.Now().Add(savedRetention).Format(time.DateOnly))
	return saved, errors.Join(durable.Sync(saved), durable.Sync(filepath.Dir(saved)), durable.Sync(r.dir.StateDir()))
}

func (r *Repairer) newSavedDir() (string, error) {
	saved := filepath.Join(r.dir.StateDir(), savedName, time.Now().UTC().Format(savedLayout))
	return saved, os.MkdirAll(saved, 0o700)
}

func (r *Repairer) worthSaving(name string, fork wal.Position) (wanted, archive bool, err error) {
	unarchived := r.awaitsArchiving(name)
	g := r.dir.Geometry()
	start, isSegment := g.ParseSegmentName(name)
	if !isSegment {
		timeline := datadir.HistoryTimeline(name)
		return unarchived || timeline != 0, unarchived && timeline != 0 && timeline <= fork.Timeline, nil
	}
	if start.Timeline <= fork.Timeline && start.LSN < g.SegmentStart(fork.LSN) {
		return unarchived, unarchived, nil
	}
	written, err := r.dir.Written(start)
	return written || unarchived, false, err
}

// copyFile is for WAL that stays in use: pg_rewind and the server overwrite
// segments in place, which would reach through a hard link.
func copyFile(from, to string) error { return copyStart(from, to, math.MaxInt64) }

// copyWritten is copyFile, but leaves a hole for the unwritten end of a segment.
func (r *Repairer) copyWritten(from, to string) error {
	start, isSegment := r.dir.Geometry().ParseSegmentName(filepath.Base(from))
	// The archive must get the very bytes that it may already have from elsewhere.
	if !isSegment || r.awaitsArchiving(filepath.Base(from)) {
		return copyFile(from, to)
	}
	written, err := r.dir.WrittenLength(start)
	if err != nil {
		return err
	}
	return copyStart(from, to, written)
}

func copyStart(from, to string, length int64) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, copyErr := io.Copy(target, io.LimitReader(source, length))
	size, err := source.Seek(0, io.SeekEnd)
	if err == nil {
		err = target.Truncate(size)
	}
	return errors.Join(copyErr, err, target.Sync(), target.Close())
}

// linkFile is for WAL whose server is being replaced. Links cannot cross file systems.
func linkFile(from, to string) error {
	if os.Link(from, to) == nil {
		return nil
	}
	return copyFile(from, to)
}
