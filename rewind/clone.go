package rewind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/durable"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

var errNoRoom = errors.New("there is no room for the copy")

// An Order is a request for a new copy of the data.
type Order struct {
	// From has no ConnURL if only the methods that need no server can be used.
	From pgstate.Upstream
	// SystemID is the cluster's, if it has one yet.
	SystemID string
	// ByOperator says that the old data may go, to make room or to be restored over.
	ByOperator bool
	// AfterFailedRewind tells which remove_data_directory setting says the same.
	AfterFailedRewind bool
}

// Clone replaces the data by the first method that works, and keeps the old data
// until DiscardOld. If it fails the directory is as it was, unless the order or a
// remove_data_directory setting let the old data go.
func (r *Repairer) Clone(ctx context.Context, order Order) error {
	if err := r.dir.RequireStopped(); err != nil {
		return err
	}
	keys, err := readKeys(r.dir.Path())
	if err != nil {
		return fmt.Errorf("cannot read this node's keys and certificates: %w", err)
	}
	// A try that deleted the old data and then failed has left them only here.
	if len(keys) == 0 {
		keys = r.keys
	}
	r.keys = keys
	defer r.tendInBackground(ctx)

	var failures []error
	for _, method := range r.methodsFor(order) {
		if len(failures) > 0 {
			r.log.Warn("trying the next method", "method", method.Name, "error", failures[len(failures)-1])
		}
		err := r.cloneBy(ctx, order, method, keys)
		if errors.Is(err, errNoRoom) {
			if refusal := r.makeRoom(ctx, order); refusal != nil {
				err = fmt.Errorf("%w; %w", err, refusal)
			} else {
				err = r.cloneBy(ctx, order, method, keys)
			}
		}
		if err == nil {
			r.lastMethod, r.keys = method.Name, nil
			return nil
		}
		if failures = append(failures, err); ctx.Err() != nil {
			break
		}
	}
	if len(failures) == 0 {
		return errors.New("there is no server to copy, and no method in create_replica_methods has no_leader set")
	}
	return fmt.Errorf("cannot clone %s: %w", cmp.Or(order.From.Name, "from a backup"), errors.Join(failures...))
}

func (r *Repairer) cloneBy(ctx context.Context, order Order, method config.Method, keys ownFiles) error {
	old := r.describeOld(ctx)
	if method.Command != nil {
		return r.restore(ctx, order, method, old, keys)
	}
	layout, err := r.planLayout(ctx, order.From)
	if err != nil {
		return err
	}
	return r.cloneBeside(ctx, order.From, layout, old, keys)
}

func (r *Repairer) describeOld(ctx context.Context) pgstate.Data {
	old, err := r.dir.Describe(ctx)
	if err != nil {
		r.log.Warn("the old data cannot be read, so its WAL is kept only as long as the rest", "error", err)
		return pgstate.Data{Condition: pgstate.Broken}
	}
	return old
}

// makeRoom deletes the old data, if it is expendable.
func (r *Repairer) makeRoom(ctx context.Context, order Order) error {
	const unchanged = "the old data is unchanged: free some space"
	old := r.describeOld(ctx)
	if old.Condition == pgstate.Empty {
		return errors.New("free some space")
	}
	source, err := r.Identify(ctx, order.From)
	if err != nil {
		return fmt.Errorf("%s (cannot read the source's history: %w)", unchanged, err)
	}
	if err := r.checkExpendable(ctx, order, source); err != nil {
		return fmt.Errorf("%s, or %w", unchanged, err)
	}
	if _, err := r.saveReplacedWAL(ctx, old, source.History, linkFile); err != nil {
		return err
	}
	r.log.Warn("deleting the old data, as the operator or the configuration allows, to make room for the copy")
	return r.dir.Remove()
}

// checkExpendable says what it would take to let the old data go before a new copy is whole.
func (r *Repairer) checkExpendable(ctx context.Context, order Order, source Source) error {
	if order.ByOperator {
		return nil
	}
	cfg, setting := r.config(), "remove_data_directory_on_rewind_failure"
	if !order.AfterFailedRewind {
		setting = "remove_data_directory_on_diverged_timelines"
		if data, err := r.dir.Inspect(ctx); err != nil || Judge(data, source, false).Way != Clone {
			return errors.Join(errors.New("run `pgbatonctl reinit`; no setting deletes data that is not known to have diverged"), err)
		}
	}
	if allowed := cfg.RemoveOnDivergedTimelines || (order.AfterFailedRewind && cfg.RemoveOnRewindFailure); !allowed {
		return fmt.Errorf("run `pgbatonctl reinit`, or set postgresql.%s to have it deleted first", setting)
	}
	return nil
}

func (r *Repairer) cloneBeside(ctx context.Context, from pgstate.Upstream, layout layout, old pgstate.Data, keys ownFiles) error {
	return r.dir.Replace(ctx, layout.links, func(emptyDir string, staged datadir.Links) error {
		if err := r.baseBackup(ctx, from, layout, emptyDir, staged); err != nil {
			return err
		}
		if err := durable.WriteFile(filepath.Join(emptyDir, datadir.StandbySignal), nil, 0o600); err != nil {
			return err
		}
		if err := keys.add(emptyDir); err != nil {
			return err
		}
		history, err := datadir.NewestHistory(filepath.Join(emptyDir, "pg_wal"))
		if err != nil {
			return err
		}
		_, err = r.saveReplacedWAL(ctx, old, history, linkFile)
		return err
	})
}

// saveReplacedWAL saves what a source with this history may lack. That of Broken
// data was saved before the rewind that broke it.
func (r *Repairer) saveReplacedWAL(ctx context.Context, old pgstate.Data, source wal.History, keep func(from, to string) error) (path string, err error) {
	if old.Condition != pgstate.Intact {
		return "", nil
	}
	tip := old.History.Tip()
	fork, _ := findFork(old.History, wal.Position{Timeline: tip.Timeline, LSN: math.MaxUint64}, source)
	if fork.Timeline == tip.Timeline && tip.Timeline > 1 {
		// History files cannot show that two promotions did not pick this number.
		fork = wal.Position{Timeline: old.History[max(0, len(old.History)-2)].Timeline, LSN: tip.Begin}
	} else if fork.LSN == math.MaxUint64 {
		control, err := r.bin.ControlData(ctx, r.dir.Path())
		if err != nil {
			return "", err
		}
		fork.LSN = control.Redo
	}
	return r.saveWAL(ctx, fork, keep)
}

func (r *Repairer) baseBackup(ctx context.Context, from pgstate.Upstream, layout layout, emptyDir string, staged datadir.Links) error {
	args := slices.Concat([]string{"--checkpoint=fast"}, layout.otherArgs,
		[]string{"--pgdata", emptyDir, "--wal-method=stream", "--progress", "--no-password"})
	if from.Slot != "" {
		args = append(args, "--slot", from.Slot)
	}
	escape := strings.NewReplacer("=", `\=`).Replace
	for link, dir := range staged {
		if link == datadir.WALLink {
			args = append(args, "--waldir", dir)
		} else {
			args = append(args, "--tablespace-mapping", escape(layout.onSource[link])+"="+escape(dir))
		}
	}
	free, err := datadir.FreeSpace(emptyDir)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	out := &output{onProgress: func(progress cluster.Progress) {
		// With tablespaces the total spans file systems, and only trying tells.
		if len(layout.onSource) == 0 && progress.Total > free {
			cancel(fmt.Errorf("%w: it needs %d MB and %d MB are free", errNoRoom, progress.Total>>20, free>>20))
		}
		r.progress(progress)
	}}
	err = r.runClient(r.bin.Command(ctx, "pg_basebackup", args...), "--dbname", from, r.config().Replication, out)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case outOfSpace(out.String()):
		return fmt.Errorf("%w: pg_basebackup: %w", errNoRoom, err)
	}
	return fmt.Errorf("pg_basebackup: %w", err)
}

// A layout says where the parts of a copy go.
type layout struct {
	links datadir.Links
	// onSource are the tablespaces' directories on the source.
	onSource datadir.Links
	// otherArgs are the user's arguments that name no directory.
	otherArgs []string
}

// planLayout puts each part where the user's arguments say, or else where the
// old data has it, or else where the source has it.
func (r *Repairer) planLayout(ctx context.Context, from pgstate.Upstream) (layout, error) {
	present, err := r.dir.Links()
	if err != nil {
		return layout{}, err
	}
	walDir, mapping, otherArgs := splitDirectoryArgs(r.config().BasebackupArgs)
	l := layout{links: datadir.Links{}, onSource: datadir.Links{}, otherArgs: otherArgs}
	if dir := cmp.Or(walDir, present[datadir.WALLink]); dir != "" {
		l.links[datadir.WALLink] = dir
	}
	err = r.ask(ctx, from, func(ctx context.Context, conn *pgx.Conn) error {
		var link, dir string
		rows, _ := conn.Query(ctx, `SELECT 'pg_tblspc/' || oid, dir
			FROM pg_catalog.pg_tablespace, pg_catalog.pg_tablespace_location(oid) AS dir WHERE dir LIKE '/%'`)
		_, err := pgx.ForEachRow(rows, []any{&link, &dir}, func() error {
			l.onSource[link], l.links[link] = dir, cmp.Or(mapping[dir], present[link], dir)
			return nil
		})
		return err
	})
	if delete(present, datadir.WALLink); err != nil && len(present)+len(mapping) > 0 {
		return layout{}, fmt.Errorf("list its tablespaces: %w", err)
	} else if err != nil {
		// pg_hba.conf may admit replication only. pg_basebackup overwrites nothing.
		r.log.Debug("cannot list the source's tablespaces; assuming none", "error", err)
	}
	return l, nil
}

// splitDirectoryArgs takes --waldir=DIR and --tablespace-mapping=OLD=NEW out of args.
func splitDirectoryArgs(args []string) (walDir string, mapping map[string]string, others []string) {
	mapping = map[string]string{}
	for _, arg := range args {
		switch name, value, _ := strings.Cut(arg, "="); name {
		case "--waldir":
			walDir = value
		case "--tablespace-mapping":
			onSource, here, _ := strings.Cut(strings.ReplaceAll(value, `\=`, "\x00"), "=")
			unescape := strings.NewReplacer("\x00", "=").Replace
			mapping[filepath.Clean(unescape(onSource))] = unescape(here)
		default:
			others = append(others, arg)
		}
	}
	return walDir, mapping, others
}
