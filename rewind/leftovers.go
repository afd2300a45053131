package rewind

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/pgbaton/pgbaton/internal/durable"
)

// ArchiveLeftovers archives, in the background, the WAL that a former primary
// had yet to archive. Nothing else would: its successor takes streamed WAL for
// archived, and a standby recycles WAL without asking. Call it only once the
// data is known to lie on the leader's history.
func (r *Repairer) ArchiveLeftovers(ctx context.Context) {
	go func() {
		saved, err := r.saveLeftovers(ctx)
		if err != nil && ctx.Err() == nil {
			r.log.Warn("cannot save WAL that was never archived, so the archive may have a gap; take a new base backup", "error", err)
		}
		if saved {
			r.tendInBackground(ctx)
		}
	}()
}

func (r *Repairer) saveLeftovers(ctx context.Context) (bool, error) {
	r.savingLeftovers.Lock()
	defer r.savingLeftovers.Unlock()
	status := filepath.Join(r.dir.WALDir(), statusDir)
	marks, err := fs.Glob(os.DirFS(status), "*"+readySuffix)
	if err != nil || len(marks) == 0 {
		return false, err
	}
	// With "always", the standby's own archiver does the work.
	mode, err := r.setting(ctx, "archive_mode")
	if err != nil || mode != "on" {
		return false, err
	}
	saved, err := r.newSavedDir()
	if err != nil {
		return false, err
	}
	r.log.Info("saving WAL that was not archived before the handover", "path", saved, "files", len(marks))
	var errs []error
	for _, mark := range marks {
		errs = append(errs, r.saveLeftover(saved, strings.TrimSuffix(mark, readySuffix)))
	}
	return true, errors.Join(errs...)
}

// saveLeftover moves the duty to archive a file from the server to TendSavedWAL.
// Were it left with both, an archive_command that refuses to overwrite would
// fail for ever on this node's next promotion.
func (r *Repairer) saveLeftover(saved, name string) error {
	if err := copyFile(filepath.Join(r.dir.WALDir(), name), filepath.Join(saved, name)); err != nil {
		return errors.Join(err, os.RemoveAll(filepath.Join(saved, name)))
	}
	if err := durable.WriteFile(filepath.Join(saved, name+readySuffix), nil, 0o600); err != nil {
		return err
	}
	if err := errors.Join(durable.Sync(filepath.Dir(saved)), durable.Sync(r.dir.StateDir())); err != nil {
		return err
	}
	status := filepath.Join(r.dir.WALDir(), statusDir, name)
	return os.Rename(status+readySuffix, status+doneSuffix)
}
