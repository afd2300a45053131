package rewind

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/durable"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/scripts"
)

// methodsFor returns the ways to make a copy, in the order to try them.
func (r *Repairer) methodsFor(order Order) []config.Method {
	methods := r.config().Methods
	if order.From.Remote {
		methods = r.config().Remote.Methods
	}
	methods = slices.DeleteFunc(slices.Clone(methods), func(m config.Method) bool { return order.From.ConnURL == "" && !m.NoLeader })
	// A backup whose WAL cannot be had would otherwise be restored for ever.
	at := slices.IndexFunc(methods, func(m config.Method) bool { return m.Name == r.lastMethod })
	if at >= 0 && !order.ByOperator && hasBackupLabel(r.dir.Path()) {
		return slices.Concat(methods[at+1:], methods[:at+1])
	}
	return methods
}

// restore has one of the user's methods fill the data directory.
func (r *Repairer) restore(ctx context.Context, order Order, method config.Method, old pgstate.Data, keys ownFiles) error {
	if err := r.dir.CheckScriptable(); err != nil {
		return fmt.Errorf("method %s: %w", method.Name, err)
	}
	source := Source{SystemID: order.SystemID}
	if order.From.ConnURL != "" {
		if identified, err := r.Identify(ctx, order.From); err == nil {
			source = identified
		} else if method.NoLeader {
			order.From.ConnURL = ""
		} else {
			return fmt.Errorf("method %s needs its source: %w", method.Name, err)
		}
	}
	inPlace := method.KeepData && old.Condition != pgstate.Empty && len(source.History) > 0 && r.checkExpendable(ctx, order, source) == nil
	// These are copies, because the old data may come back or be overwritten.
	saved, err := r.saveReplacedWAL(ctx, old, source.History, r.copyWritten)
	if err != nil && outOfSpace(err.Error()) {
		return fmt.Errorf("%w: %w", errNoRoom, err)
	} else if err != nil {
		return err
	}
	fill := func() error {
		if !inPlace {
			defer r.watchGrowth(ctx, order.From)()
		}
		if err := r.runMethod(ctx, method, order.From); err != nil {
			return err
		}
		if err := r.makeStandby(ctx, order.From, source, keys); err != nil {
			return fmt.Errorf("method %s: %w", method.Name, err)
		}
		return nil
	}
	r.log.Info("restoring", "method", method.Name, "over_the_old_data", inPlace)
	r.progress(cluster.Progress{})
	if inPlace {
		err = r.dir.RestoreOver(ctx, fill)
	} else {
		err = r.dir.Restore(ctx, fill)
	}
	if err != nil && saved != "" {
		// The old data still has that WAL, and each further try would save it again.
		if now, _ := r.dir.Describe(context.WithoutCancel(ctx)); now.Condition == pgstate.Intact && now.ID == old.ID {
			err = errors.Join(err, os.RemoveAll(saved))
		}
	}
	return err
}

func (r *Repairer) runMethod(ctx context.Context, method config.Method, from pgstate.Upstream) error {
	cfg, conninfo := r.config(), ""
	if from.ConnURL != "" {
		keywords, err := pgbin.Keywords(from.ConnURL, cfg.Replication)
		if err != nil {
			return err
		}
		maps.DeleteFunc(keywords, func(key, _ string) bool {
			_, given := cfg.Replication.Options[key]
			return !given && !slices.Contains([]string{"host", "port", "dbname", "user", "target_session_attrs"}, key)
		})
		conninfo = scripts.Conninfo(keywords)
	}
	var full atomic.Bool
	script := scripts.Script{Name: "method " + method.Name, Command: method.Command, OnLine: func(line string) {
		full.CompareAndSwap(false, outOfSpace(line))
	}}
	if !method.NoParams {
		script.Command = slices.Concat(script.Command,
			[]string{"--scope=" + cfg.Scope, "--role=replica", "--datadir=" + r.dir.Path(), "--connstring=" + conninfo})
	}
	secrets, err := r.dir.Scratch()
	if err != nil {
		return err
	}
	if script.Env, err = scripts.Login(secrets, cfg.Replication); err != nil {
		return err
	}
	// A full backup server prints the same words, and is no reason to delete data here.
	if err = script.Run(ctx, r.log); err != nil && full.Load() && r.nearlyFull() {
		return fmt.Errorf("%w: %w", errNoRoom, err)
	}
	return err
}

// nearlyFull allows for a script that has deleted the file that did not fit.
func (r *Repairer) nearlyFull() bool {
	const largestFile = 1 << 30
	links, _ := r.dir.Links() // A failed restore may have left none.
	return slices.ContainsFunc(append(slices.Collect(maps.Values(links)), r.dir.StateDir()), func(dir string) bool {
		free, err := datadir.FreeSpace(dir)
		return err == nil && free < largestFile
	})
}

// makeStandby checks what a method has restored, and sets it up to follow source.
func (r *Repairer) makeStandby(ctx context.Context, from pgstate.Upstream, source Source, keys ownFiles) error {
	if err := r.dir.CheckRestored(); err != nil {
		return err
	}
	control, err := r.bin.ControlData(ctx, r.dir.Path())
	if err != nil {
		return err
	}
	if source.SystemID != "" && control.SystemID != source.SystemID {
		return fmt.Errorf("it restored database system %s, but this cluster is %s; check which backup it takes", control.SystemID, source.SystemID)
	}
	if len(source.History) > 0 {
		if fork, _ := findFork(source.History, control.Checkpoint, source.History); fork != control.Checkpoint {
			return fmt.Errorf("it restored a backup from %s, which is not on the history of %s; take a new backup", control.Checkpoint, from.Name)
		}
		if err := r.fetchHistories(ctx, from, source); err != nil {
			return fmt.Errorf("fetch the timeline histories: %w", err)
		}
	}
	return errors.Join(
		os.RemoveAll(filepath.Join(r.dir.Path(), datadir.RecoverySignal)),
		durable.WriteFile(filepath.Join(r.dir.Path(), datadir.StandbySignal), nil, 0o600),
		keys.add(r.dir.Path()))
}

// fetchHistories keeps replay from the archive off the WAL that a former primary
// wrote past a fork. Streaming would bring these files too late for that.
func (r *Repairer) fetchHistories(ctx context.Context, from pgstate.Upstream, source Source) error {
	return connect(ctx, from, r.config().Replication, asStandby, func(ctx context.Context, conn *pgx.Conn) error {
		for _, branch := range slices.Backward(source.History[1:]) {
			file, err := pgbin.Row(ctx, conn, fmt.Sprint("TIMELINE_HISTORY ", branch.Timeline), 2)
			if err != nil && branch.Timeline != source.History.Tip().Timeline {
				continue // The source need not have the older ones, and the newest tells all.
			}
			if err == nil {
				err = durable.WriteFile(filepath.Join(r.dir.WALDir(), datadir.HistoryName(branch.Timeline)), file[1], 0o600)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// watchGrowth reports the size of the data directory against that of the source's databases.
func (r *Repairer) watchGrowth(ctx context.Context, from pgstate.Upstream) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		var total uint64
		_ = r.ask(ctx, from, func(ctx context.Context, conn *pgx.Conn) error { // Without it the total is unknown.
			return conn.QueryRow(ctx, `SELECT sum(pg_catalog.pg_database_size(oid))::bigint FROM pg_catalog.pg_database`).Scan(&total)
		})
		for ctx.Err() == nil {
			began, progress := time.Now(), cluster.Progress{Done: r.dir.Survey().Bytes}
			if total > 0 {
				progress.Total = max(total, progress.Done)
			}
			r.progress(progress)
			select {
			case <-ctx.Done():
			case <-time.After(max(time.Second, 20*time.Since(began))):
			}
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}
