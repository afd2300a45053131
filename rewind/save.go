package rewind

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/durable"
	"github.com/pgbaton/pgbaton/internal/lazy"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/wal"
)

const (
	savedName      = "saved-wal"
	savedLayout    = "20060102T150405.000000Z"
	savedRetention = 14 * 24 * time.Hour
	readySuffix    = ".ready"
	archiveTimeout = 10 * time.Minute
)

// saveWAL keeps the segments past fork, those not yet archived and the history
// files. Unarchived segments that end before fork are marked for TendSavedWAL.
func (r *Repairer) saveWAL(ctx context.Context, fork wal.Position, keep func(from, to string) error) (path string, err error) {
	entries, err := os.ReadDir(r.dir.WALDir())
	if err != nil {
		return "", err
	}
	saved := filepath.Join(r.dir.StateDir(), savedName, time.Now().UTC().Format(savedLayout))
	if err := os.MkdirAll(saved, 0o700); err != nil {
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

func (r *Repairer) worthSaving(name string, fork wal.Position) (wanted, archive bool, err error) {
	_, err = os.Stat(filepath.Join(r.dir.WALDir(), "archive_status", name+readySuffix))
	unarchived := err == nil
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
	_, err := os.Stat(filepath.Join(r.dir.WALDir(), "archive_status", filepath.Base(from)+readySuffix))
	if !isSegment || err == nil {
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

// tendInBackground keeps a slow archive from delaying the node's return.
func (r *Repairer) tendInBackground(ctx context.Context) {
	go func() {
		if err := r.TendSavedWAL(context.WithoutCancel(ctx)); err != nil {
			r.log.Warn("saved WAL is not yet archived or pruned", "error", err)
		}
	}()
}

// TendSavedWAL archives the saved segments of the common history that had not
// been archived, and then deletes saved WAL past its retention. It runs after
// every repair, and may be called at any time from any goroutine.
func (r *Repairer) TendSavedWAL(ctx context.Context) error {
	r.tending.Lock()
	defer r.tending.Unlock()
	ctx, cancel := context.WithTimeout(ctx, archiveTimeout)
	defer cancel()

	root := filepath.Join(r.dir.StateDir(), savedName)
	entries, err := os.ReadDir(root)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		savedAt, nameErr := time.Parse(savedLayout, entry.Name())
		if nameErr != nil {
			continue
		}
		saved := filepath.Join(root, entry.Name())
		if archiveErr := r.archive(ctx, saved); archiveErr != nil {
			err = errors.Join(err, archiveErr) // The archive has a gap that only this can fill.
		} else if time.Since(savedAt) > savedRetention {
			r.log.Info("deleting saved WAL at the end of its retention", "path", saved)
			err = errors.Join(err, os.RemoveAll(saved))
		}
	}
	return err
}

var plainPath = lazy.Regexp(`^[\w./-]+$`)

// archive runs archive_command itself, because a standby's archiver would not.
func (r *Repairer) archive(ctx context.Context, saved string) error {
	marks, err := fs.Glob(os.DirFS(saved), "*"+readySuffix)
	if err != nil || len(marks) == 0 {
		return err
	}
	command, err := r.bin.Output(ctx, "postgres", append([]string{"-C", "archive_command"}, r.serverLocation()...)...)
	if err != nil {
		return err
	}
	if command = strings.TrimSpace(command); command == "" || command == "(disabled)" {
		return fmt.Errorf("there is no archive_command; archive by hand the files marked %s in %s, and delete the marks", readySuffix, saved)
	}
	for _, mark := range marks {
		name := strings.TrimSuffix(mark, readySuffix)
		workDir, path := r.dir.Path(), filepath.Join(saved, name)
		if !plainPath().MatchString(path) {
			// The command may or may not quote %p, so give it nothing that needs quoting.
			workDir, path = saved, name
		}
		cmd := pgbin.Shell(ctx, strings.NewReplacer("%%", "%", "%p", path, "%f", name).Replace(command))
		cmd.Dir = workDir
		if runErr := new(output).run(cmd); runErr != nil {
			err = errors.Join(err, fmt.Errorf("archive_command failed for %s: %w", filepath.Join(saved, name), runErr))
		} else {
			err = errors.Join(err, os.Remove(filepath.Join(saved, mark)))
		}
	}
	return err
}
