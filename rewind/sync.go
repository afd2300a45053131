package rewind

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
)

// syncChanged makes durable what was modified since a time, following links.
// pg_rewind's own sync would visit every file, one at a time.
func syncChanged(dataDir string, since time.Time, sync func(path string) error) error {
	var group errgroup.Group
	group.SetLimit(16)
	var walk func(path string) error
	walk = func(path string) error {
		info, err := os.Stat(path)
		if err != nil {
			return ignoreUnreachable(err)
		}
		var entries []fs.DirEntry
		if info.IsDir() {
			if entries, err = os.ReadDir(path); err != nil {
				return ignoreUnreachable(err)
			}
		}
		if (info.IsDir() || info.Mode().IsRegular()) && !info.ModTime().Before(since) {
			group.Go(func() error { return sync(path) })
		}
		inTablespaces := filepath.Base(path) == "pg_tblspc"
		for _, entry := range entries {
			if entry.Type()&fs.ModeSymlink == 0 || inTablespaces || entry.Name() == "pg_wal" {
				err = errors.Join(err, walk(filepath.Join(path, entry.Name())))
			}
		}
		return err
	}
	return errors.Join(walk(dataDir), group.Wait())
}

// ignoreUnreachable passes over what pg_rewind cannot have written either.
func ignoreUnreachable(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}
