package slots

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/durable"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// An Order is a request for copies of logical slots.
type Order struct {
	Slots  []string
	Source Source
	// MaxSlots is max_replication_slots as it will be after the restart, and
	// Members are the slots that Tend may make meanwhile.
	MaxSlots int
	Members  []string
	// Restart restarts the standby, and Rejoin waits until another may be restarted.
	Restart func(ctx context.Context, copied []string) error
	Rejoin  func(context.Context)
}

const (
	// restartLock, an advisory lock on the primary, lets one standby restart at a time. It spells "pgbaton".
	restartLock = 0x70676261746f6e
	// fetchTimeout bounds all that comes before the restart.
	fetchTimeout = 20 * time.Second
)

// Copy gives a standby the logical slots that it lacks. PostgreSQL loads slots
// only when it starts, so this puts their files in place and has it restarted.
func (k *Keeper) Copy(ctx context.Context, order Order) error {
	brief, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	limits, err := k.readLimits(brief)
	if err != nil {
		return err
	}
	source, err := order.Source.connect(brief)
	if err != nil {
		return err
	}
	defer postgres.Disconnect(source)
	var myTurn bool
	if err := source.QueryRow(brief, `SELECT pg_try_advisory_lock($1)`, int64(restartLock)).Scan(&myTurn); err != nil {
		return err
	}
	if !myTurn {
		return ErrLater
	}
	images, err := k.fetchImages(brief, source, order, limits)
	if err != nil {
		return err
	}
	if err := k.install(ctx, images, order.Restart); err != nil {
		return err
	}
	order.Rejoin(ctx)
	return nil
}

type limits struct {
	maxSlots int
	// syncs is sync_replication_slots.
	syncs bool
}

func (k *Keeper) readLimits(ctx context.Context) (l limits, err error) {
	var feedback bool
	var level string
	err = k.server.Chores().Do(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT current_setting('hot_standby_feedback')::bool, current_setting('wal_level'),
			current_setting('max_replication_slots')::int, coalesce(current_setting('sync_replication_slots', true)::bool, false)`,
		).Scan(&feedback, &level, &l.maxSlots, &l.syncs)
	})
	switch {
	case err != nil:
	case level != "logical":
		err = errors.New("this standby does not run with wal_level = logical yet; restart it")
	case !feedback:
		err = errors.New("hot_standby_feedback is off on this standby; if that lasts, run ALTER SYSTEM RESET hot_standby_feedback there")
	}
	return l, err
}

// fetchImages returns at least one image, and only such as this standby can use.
func (k *Keeper) fetchImages(ctx context.Context, source *pgx.Conn, order Order, l limits) (map[string]image, error) {
	originals, err := readSlots(ctx, source)
	if err != nil {
		return nil, err
	}
	n, err := k.look(ctx)
	if err != nil {
		return nil, err
	}
	oldest, err := k.oldestWAL()
	if err != nil {
		return nil, err
	}
	// With one slot too many on disk, PostgreSQL does not start.
	room := min(l.maxSlots, order.MaxSlots) - len(n.slots)
	for _, member := range order.Members {
		if _, exists := n.slots[member]; !exists {
			room--
		}
	}
	images := map[string]image{}
	var furthest wal.LSN
	for _, name := range order.Slots {
		original := originals[name]
		if original.kind != k.known[name].Kind || original.position() == 0 || original.failover && l.syncs {
			continue
		}
		if obstacle := obstacleToCopy(original, oldest, room-len(images)); obstacle != "" {
			k.server.WarnSparingly("this standby has no copy of a logical slot yet", "slot", name, "because", obstacle)
			continue
		}
		if images[name], err = readImage(ctx, source, name, original); err != nil {
			return nil, fmt.Errorf("read slot %s on the primary: %w", name, err)
		}
		furthest = max(furthest, images[name].slot.confirmed)
	}
	if len(images) == 0 {
		return nil, ErrLater
	}
	// Promoted with a copy that is ahead of its WAL, it would skip its own first changes.
	if err := postgres.Poll(ctx, func() (bool, error) { return k.server.Observe(ctx).Replayed >= furthest, nil }); err != nil {
		return nil, fmt.Errorf("this standby's replay does not reach the slots' positions: %w", err)
	}
	return images, nil
}

func obstacleToCopy(original slot, oldestWAL wal.LSN, room int) string {
	switch {
	case original.synced:
		return "PostgreSQL itself synchronised the primary's slot; set sync_replication_slots = on"
	case room <= 0:
		return "it has no free slot; raise max_replication_slots"
	case original.restart < oldestWAL:
		return "the slot needs older WAL than this standby has; its consumer must catch up to within wal_keep_size"
	}
	return ""
}

func (k *Keeper) slotDir(name string) string {
	return filepath.Join(k.server.Dir().Path(), "pg_replslot", name)
}

func (k *Keeper) markStaged(names []string, staged bool) error {
	next := k.known.clone()
	for _, name := range names {
		e := next[name]
		e.Staged = staged
		next[name] = e
	}
	return k.remember(next)
}

// install leaves whatever it does not finish to abandonStaged.
func (k *Keeper) install(ctx context.Context, images map[string]image, restart func(context.Context, []string) error) error {
	names := slices.Sorted(maps.Keys(images))
	if err := k.markStaged(names, true); err != nil {
		return err
	}
	for name, i := range images {
		if err := writeSlot(k.slotDir(name), i.state); err != nil {
			return err
		}
	}
	if err := restart(ctx, names); err != nil {
		return err
	}
	// Any sooner, and the shutdown would delete them as needed by no slot.
	for _, i := range images {
		for file, content := range i.snapshots {
			if err := durable.WriteFile(filepath.Join(k.server.Dir().Path(), "pg_logical", "snapshots", file), content, 0o600); err != nil {
				return err
			}
		}
	}
	return k.markStaged(names, false)
}

// writeSlot works under a name that PostgreSQL clears away when it starts: it
// would not start with a slot's directory that is incomplete.
func writeSlot(dir string, state []byte) error {
	draft := dir + ".tmp"
	if err := os.MkdirAll(draft, 0o700); err != nil {
		return err
	}
	if err := durable.WriteFile(filepath.Join(draft, "state"), state, 0o600); err != nil {
		return err
	}
	if err := os.Rename(draft, dir); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(dir))
}

func eraseSlot(dir string) error {
	draft := dir + ".tmp"
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	if err := os.Rename(dir, draft); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return errors.Join(durable.Sync(filepath.Dir(dir)), os.RemoveAll(draft))
}

// abandonStaged undoes the copies that were interrupted.
func (k *Keeper) abandonStaged(ctx context.Context, n node) error {
	for name, e := range k.known {
		var err error
		switch s, loaded := n.slots[name]; {
		case !e.Staged:
			continue
		case !loaded:
			err = eraseSlot(k.slotDir(name))
		case s.kind != e.Kind:
		case n.standby:
			err = k.apply(ctx, n, step{verb: remove, slot: name, warning: "its copy was interrupted"})
		default:
			k.server.Log().Warn("this node was promoted while it copied a logical slot, whose consumer may miss changes", "slot", name)
		}
		if err == nil {
			err = k.markStaged([]string{name}, false)
		}
		if err != nil {
			return fmt.Errorf("undo the copy of slot %s: %w", name, err)
		}
	}
	return nil
}
