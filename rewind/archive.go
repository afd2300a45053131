package rewind

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/internal/lazy"
	"github.com/pgbaton/pgbaton/internal/pgbin"
)

const (
	statusDir      = "archive_status"
	readySuffix    = ".ready"
	doneSuffix     = ".done"
	archiveTimeout = 10 * time.Minute
)

func (r *Repairer) awaitsArchiving(name string) bool {
	_, err := os.Stat(filepath.Join(r.dir.WALDir(), statusDir, name+readySuffix))
	return err == nil
}

func forgetArchiveStatus(walDir, name string) error {
	status := filepath.Join(walDir, statusDir, name)
	return errors.Join(os.RemoveAll(status+readySuffix), os.RemoveAll(status+doneSuffix))
}

// setting asks the configuration files, since the server may not be running.
func (r *Repairer) setting(ctx context.Context, name string) (string, error) {
	value, err := r.bin.Output(ctx, "postgres", append([]string{"-C", name}, r.serverLocation()...)...)
	return strings.TrimSpace(value), err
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
	command, err := r.setting(ctx, "archive_command")
	if err != nil {
		return err
	}
	if command == "" || command == "(disabled)" {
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
