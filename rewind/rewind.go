package rewind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/durable"
	"github.com/pgbaton/pgbaton/internal/lazy"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// firstChange is what pg_rewind --progress prints just before it first writes.
const firstChange = "need to copy"

// sourceTrouble matches the failures of pg_rewind that a later try may not meet.
var sourceTrouble = lazy.Regexp(`(?i)connection|could not connect|timeout|timed out|could not (send|receive)`)

// Rewind undoes what the data directory did past fork. An error wraps
// ErrCannotRewind if another try would be useless. The directory is left Broken
// only if pg_rewind may have changed it.
func (r *Repairer) Rewind(ctx context.Context, from pgstate.Upstream, source Source, fork wal.Position) error {
	if err := r.dir.RequireStopped(); err != nil {
		return err
	}
	control, err := r.checkTarget(ctx, source)
	if err != nil {
		return err
	}
	heldBySlots, err := r.checkSource(ctx, from, source, fork)
	if err != nil {
		return fmt.Errorf("rewind from %s: %w", from.Name, err)
	}
	if _, err := r.saveWAL(ctx, fork, r.copyWritten); err != nil {
		return err
	}
	defer r.tendInBackground(ctx)
	if !control.Clean() {
		if err := r.recoverFromCrash(ctx, control); err != nil {
			return err
		}
	}
	return r.dir.Rewrite(func(dataDir string) (bool, error) { return r.rewindIn(ctx, dataDir, from, source, heldBySlots) })
}

func (r *Repairer) checkTarget(ctx context.Context, source Source) (control pgbin.Control, err error) {
	data, err := r.dir.Describe(ctx)
	if err != nil {
		return control, err
	}
	if data.Condition != pgstate.Intact {
		return control, fmt.Errorf("%w: the data directory is empty or broken", ErrCannotRewind)
	}
	if control, err = r.bin.ControlData(ctx, r.dir.Path()); err != nil {
		return control, err
	}
	old, err := r.dir.OldInsideLinks()
	if err != nil {
		return control, err
	}
	switch {
	case control.SystemID != source.SystemID:
		err = fmt.Errorf("the data belongs to database system %s and the leader to %s", control.SystemID, source.SystemID)
	case hasBackupLabel(r.dir.Path()):
		// Crash recovery would write a checkpoint of its own on the leader's timeline.
		err = fmt.Errorf("%w: the data has not been started since its last rewind or clone", ErrCannotRewind)
	case old != "":
		err = fmt.Errorf("%w: pg_rewind would delete %s, which an earlier clone kept", ErrCannotRewind, old)
	case !control.WALLogHints && !control.Checksums:
		err = fmt.Errorf("%w: the server ran with neither wal_log_hints nor data checksums", ErrCannotRewind)
	}
	return control, err
}

func hasBackupLabel(dataDir string) bool {
	_, err := os.Stat(filepath.Join(dataDir, "backup_label"))
	return err == nil
}

// checkSource also returns the oldest WAL that the source's slots hold, or zero.
func (r *Repairer) checkSource(ctx context.Context, from pgstate.Upstream, source Source, fork wal.Position) (heldBySlots wal.LSN, err error) {
	// After the rewind, replay needs the source's WAL from the fork on.
	needed := fork
	g := r.dir.Geometry()
	for _, branch := range source.History {
		if g.SegmentStart(branch.Begin) <= fork.LSN {
			needed.Timeline = branch.Timeline
		}
	}
	err = r.ask(ctx, from, func(ctx context.Context, conn *pgx.Conn) error {
		r.hastenCheckpoint(ctx, conn, from, source)
		var checkpointed int64
		var mayRead, hasWAL bool
		err := conn.QueryRow(ctx, `SELECT timeline_id::bigint,
			pg_catalog.has_function_privilege('pg_catalog.pg_stat_file(text,boolean)', 'EXECUTE'),
			(SELECT coalesce(min(restart_lsn) - '0/0', 0)::bigint FROM pg_catalog.pg_replication_slots)
			FROM pg_catalog.pg_control_checkpoint()`).Scan(&checkpointed, &mayRead, &heldBySlots)
		if err != nil {
			return err
		}
		if err := requireCheckpoint(wal.Timeline(checkpointed), source); err != nil {
			return err
		}
		if !mayRead {
			return fmt.Errorf("%w: role %s lacks EXECUTE on pg_ls_dir, pg_stat_file and pg_read_binary_file",
				ErrCannotRewind, conn.Config().User)
		}
		if fork.LSN == 0 || r.restoreCommand(from) != "" {
			return nil
		}
		err = conn.QueryRow(ctx, `SELECT (pg_catalog.pg_stat_file($1, true)).size IS NOT NULL`,
			"pg_wal/"+g.SegmentName(needed)).Scan(&hasWAL)
		if err == nil && !hasWAL {
			return fmt.Errorf("%w: the leader no longer has WAL segment %s, and there is no restore_command",
				ErrCannotRewind, g.SegmentName(needed))
		}
		return err
	})
	return heldBySlots, err
}

// hastenCheckpoint asks a source that is a standby for a restartpoint. Nobody else
// would, and its control file stays on the old timeline until then.
func (r *Repairer) hastenCheckpoint(ctx context.Context, conn *pgx.Conn, from pgstate.Upstream, source Source) {
	var lags bool
	err := conn.QueryRow(ctx, `SELECT pg_catalog.pg_is_in_recovery() AND timeline_id::bigint <> $1 FROM pg_catalog.pg_control_checkpoint()`,
		int64(source.History.Tip().Timeline)).Scan(&lags)
	if err == nil && lags {
		err = connect(ctx, from, r.config().Superuser, nil, func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, "CHECKPOINT")
			return err
		})
	}
	if err != nil {
		r.log.Warn("cannot ask the source for a checkpoint", "error", err)
	}
}

func (r *Repairer) restoreCommand(from pgstate.Upstream) string {
	cfg := r.config()
	if from.Remote {
		return cfg.Remote.Recovery["restore_command"]
	}
	return cfg.Recovery["restore_command"]
}

// requireCheckpoint is the gate against rewinding too early. PostgreSQL 14 and 15
// take the source's timeline from its control file, which lags a promotion.
func requireCheckpoint(inControlFile wal.Timeline, source Source) error {
	if tip := source.History.Tip().Timeline; inControlFile != tip {
		return fmt.Errorf("its control file shows timeline %d, not %d; a rewind must wait for its checkpoint", inControlFile, tip)
	}
	return nil
}

// serverLocation returns the arguments that point postgres at the data and its configuration.
func (r *Repairer) serverLocation() []string {
	configFile := filepath.Join(cmp.Or(r.config().ConfigDir, r.dir.Path()), cmp.Or(r.config().BaseName, "postgresql")+".conf")
	return []string{"-D", r.dir.Path(), "-c", "config_file=" + configFile}
}

// recoverFromCrash brings the data to the clean state that pg_rewind needs,
// without recycling the WAL that it will read.
func (r *Repairer) recoverFromCrash(ctx context.Context, control pgbin.Control) error {
	args := append([]string{"--single"}, r.serverLocation()...)
	set := func(name string, value any) { args = append(args, "-c", fmt.Sprintf("%s=%v", name, value)) }
	// The agent passes these on the command line, so the files may not have them.
	for name, limit := range control.Limits() {
		set(name, limit)
	}
	if slots, ok := r.config().ClusterWide["max_replication_slots"]; ok {
		set("max_replication_slots", slots)
	}
	set("wal_level", control.WALLevel)
	set("wal_log_hints", control.WALLogHints)
	set("track_commit_timestamp", control.TrackCommitTimestamp)
	set("wal_keep_size", "1TB")
	set("archive_mode", "off")
	set("log_destination", "stderr")
	// A server that was closed to new sessions would turn this one away too.
	set("local_preload_libraries", "")
	err := r.dir.WithoutStandbySignal(func() error {
		return new(output).run(r.bin.Command(ctx, "postgres", append(args, "template1")...))
	})
	if err != nil && outOfSpace(err.Error()) {
		return fmt.Errorf("crash recovery needs some free space: %w", err)
	}
	if err != nil {
		return fmt.Errorf("%w: crash recovery failed: %w", cmp.Or(ctx.Err(), ErrCannotRewind), err)
	}
	return nil
}

// rewindIn runs pg_rewind, and reports whether the directory is sound afterwards.
func (r *Repairer) rewindIn(ctx context.Context, dataDir string, from pgstate.Upstream, source Source, heldBySlots wal.LSN) (sound bool, err error) {
	began := time.Now().Add(-2 * time.Second) // File times can be coarse.
	own, err := readOwnFiles(dataDir)
	if err != nil {
		return true, err
	}
	changed, err := r.runRewind(ctx, dataDir, from, own)
	var minRecovery wal.Position
	if err == nil {
		minRecovery, err = r.verify(ctx, dataDir, source)
	}
	if err == nil {
		err = r.pruneCopiedWAL(dataDir, heldBySlots, minRecovery.LSN)
	}
	if err == nil {
		own[datadir.StandbySignal] = ownFile{mode: 0o600}
	}
	if restoreErr := own.restore(dataDir); restoreErr != nil || (changed && err != nil) {
		return false, errors.Join(err, restoreErr)
	}
	syncErr := syncChanged(dataDir, began, durable.Sync)
	return syncErr == nil, errors.Join(err, syncErr)
}

func (r *Repairer) runRewind(ctx context.Context, dataDir string, from pgstate.Upstream, own ownFiles) (changed bool, err error) {
	cfg := r.config()
	args := slices.Concat(cfg.RewindArgs, []string{"--target-pgdata", dataDir, "--no-ensure-shutdown", "--no-sync", "--progress"})
	if command := r.restoreCommand(from); command != "" {
		if err := lendRestoreCommand(dataDir, command, own); err != nil {
			return false, err
		}
		args = append(args, "--restore-target-wal")
	}
	cmd := r.bin.Command(ctx, "pg_rewind", args...)
	cmd.Dir = dataDir
	out := &output{onProgress: r.progress, onLine: func(line string) { changed = changed || strings.Contains(line, firstChange) }}
	err = r.runClient(cmd, "--source-server", from, cfg.Rewind, out)
	switch {
	case err == nil:
		return changed || hasBackupLabel(dataDir), nil
	case ctx.Err() != nil:
		return changed, fmt.Errorf("pg_rewind from %s: %w", from.Name, ctx.Err())
	case sourceTrouble().MatchString(out.String()), outOfSpace(out.String()):
		return changed, fmt.Errorf("pg_rewind from %s: %w", from.Name, err)
	}
	return changed, fmt.Errorf("%w from %s: pg_rewind: %w", ErrCannotRewind, from.Name, err)
}

// lendRestoreCommand puts the command where pg_rewind looks for it: in the data
// directory's own configuration, which must exist even with a config_dir.
func lendRestoreCommand(dataDir, command string, own ownFiles) error {
	const auto = "postgresql.auto.conf"
	main, err := os.OpenFile(filepath.Join(dataDir, "postgresql.conf"), os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return err
	}
	content := fmt.Sprintf("%s\nrestore_command = %s\n", own[auto].content, pgbin.Quote(command))
	return errors.Join(main.Close(), os.WriteFile(filepath.Join(dataDir, auto), []byte(content), 0o600))
}

// verify does not take pg_rewind's word: it also exits 0 having done nothing,
// or having left a minimum recovery point that the server can never reach.
func (r *Repairer) verify(ctx context.Context, dataDir string, source Source) (point wal.Position, err error) {
	if !hasBackupLabel(dataDir) {
		return point, fmt.Errorf("%w: pg_rewind found nothing to do, although the data has diverged", ErrCannotRewind)
	}
	// A finished rewind is worth the moment that this takes, even if cancelled.
	control, err := r.bin.ControlData(context.WithoutCancel(ctx), dataDir)
	if err != nil {
		return point, err
	}
	point = control.MinRecovery
	lineage := upTo(source.History, point.Timeline)
	if lineage == nil || point.LSN < lineage.Tip().Begin || point.LSN > branchEnd(source.History, len(lineage)-1) {
		return point, fmt.Errorf("%w: pg_rewind left the minimum recovery point at %s, which is not on the leader's history",
			ErrCannotRewind, point)
	}
	return point, nil
}
