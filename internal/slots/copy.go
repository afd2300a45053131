package slots

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// An Order says how a standby may be restarted for its copies of logical slots.
type Order struct {
	// MaxSlots is max_replication_slots as it will be after the restart.
	MaxSlots int
	// Restart restarts the standby, and Rejoin waits until another may be restarted.
	Restart func(ctx context.Context, slots []string) error
	Rejoin  func(context.Context)
}

// ErrLater means that a copy was not begun, and may be tried again at once.
var ErrLater = errors.New("the copy must wait")

const (
	// restartLock, an advisory lock on the primary, lets one standby restart at a time. It spells "pgbaton".
	restartLock = 0x70676261746f6e
	// fetchTimeout bounds all that comes before the restart.
	fetchTimeout = 20 * time.Second
)

// Copy does the part of an outcome that takes a restart: PostgreSQL loads slots
// only when it starts, and lets go of synchronised ones no other way.
func (k *Keeper) Copy(ctx context.Context, o Outcome, order Order) error {
	err := k.copyInTurn(ctx, o, order)
	if err != nil && !errors.Is(err, ErrLater) {
		k.Blame(o, err)
	}
	return err
}

// Blame has later reports say why the copies that take a restart are not made.
func (k *Keeper) Blame(o Outcome, cause error) { k.blame(o.steps, fetch, cause.Error()) }

func (k *Keeper) blame(steps []step, v verb, cause string) {
	for _, s := range steps {
		if s.verb == v {
			k.evidence.obstacles[s.slot] = cause
		}
	}
}

func (k *Keeper) copyInTurn(ctx context.Context, o Outcome, order Order) error {
	if o.situation.Source == nil {
		return ErrLater
	}
	brief, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	source, err := o.situation.Source.connect(brief)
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
	if evicted := o.slotsTo(evict); len(evicted) > 0 {
		defer order.Rejoin(ctx)
		return order.Restart(ctx, evicted)
	}
	originals, err := k.copiable(brief, source, o, order.MaxSlots)
	if err != nil {
		return err
	}
	i, err := readImage(brief, source, originals, o.node.slots)
	if err != nil {
		return err
	}
	// Promoted with a copy that is ahead of its WAL, it would skip its own first changes.
	if err := k.awaitReplay(brief, i.furthest); err != nil {
		return err
	}
	if err := k.install(ctx, source, i, order); err != nil {
		return err
	}
	order.Rejoin(ctx)
	return nil
}

func (k *Keeper) awaitReplay(ctx context.Context, position wal.LSN) error {
	if err := postgres.Poll(ctx, func() (bool, error) { return k.server.Observe(ctx).Replayed >= position, nil }); err != nil {
		return fmt.Errorf("this standby's replay does not reach the slots' positions: %w", err)
	}
	return nil
}

// copiable returns at least one original, and only such as this standby can use.
func (k *Keeper) copiable(ctx context.Context, source *pgx.Conn, o Outcome, maxSlots int) (map[string]slot, error) {
	n := o.node
	switch {
	case !n.logical:
		return nil, errors.New("this standby does not run with wal_level = logical yet; restart it")
	case !n.feedback:
		return nil, ErrLater
	}
	live, err := readSlots(ctx, source)
	if err != nil {
		return nil, err
	}
	// With one slot too many on disk, PostgreSQL does not start.
	room := min(n.maxSlots, maxSlots) - len(n.slots)
	for _, member := range o.situation.Members {
		if _, exists := n.slots[member]; !exists {
			room--
		}
	}
	originals := map[string]slot{}
	for _, name := range o.slotsTo(fetch) {
		original := live[name]
		if original.kind != k.register[name].Kind || original.position() == 0 || original.failover && n.syncing {
			continue
		}
		if _, replaces := n.slots[name]; replaces {
			room++
		}
		if k.evidence.obstacles[name] = n.obstacleToCopy(original, room); k.evidence.obstacles[name] == "" {
			originals[name] = original
			room--
		}
	}
	if len(originals) == 0 {
		return nil, ErrLater
	}
	return originals, nil
}

const lacksSpace = "it needs older WAL than this standby has room for; free some space, or let its consumer catch up"

func (n node) hasRoomForWAL(original slot) bool { return original.restart.Behind(n.oldest) <= n.free/2 }

func (n node) obstacleToCopy(original slot, room int) string {
	switch {
	case original.synced:
		return "PostgreSQL itself synchronised the primary's slot; set sync_replication_slots = on"
	case room <= 0:
		return "this standby has no free slot; raise max_replication_slots"
	case !n.hasRoomForWAL(original):
		return lacksSpace
	}
	return ""
}

// An image is the files of some logical slots, and the span of WAL that they need.
type image struct {
	states           map[string]stateFile
	snapshots        snapshots
	oldest, furthest wal.LSN
}

// readImage leaves out a slot that moves on meanwhile. No copy is set behind the one that it replaces.
func readImage(ctx context.Context, conn *pgx.Conn, originals, replaced map[string]slot) (i image, err error) {
	i.states = map[string]stateFile{}
	for name := range originals {
		if i.states[name], err = readFile(ctx, conn, "pg_replslot", name, "state"); err != nil {
			return i, fmt.Errorf("read slot %s on the primary: %w", name, err)
		}
	}
	if i.snapshots, err = readSnapshots(ctx, conn, originals); err != nil {
		return i, fmt.Errorf("read the primary's decoding snapshots: %w", err)
	}
	live, err := readSlots(ctx, conn)
	for name, state := range i.states {
		now := live[name]
		if !state.valid() {
			return i, fmt.Errorf("the primary's file of slot %s has a format that this release does not know", name)
		}
		// Confirmed short of two_phase_at, a copy would send some prepared transactions twice.
		if now.restart != originals[name].restart || now.position() == 0 || now.confirmed < state.twoPhaseAt() {
			delete(i.states, name)
			continue
		}
		state.confirm(max(now.confirmed, replaced[name].confirmed))
		if i.furthest = max(i.furthest, state.confirmed()); i.oldest == 0 || now.restart < i.oldest {
			i.oldest = now.restart
		}
	}
	if err == nil && len(i.states) == 0 {
		err = ErrLater
	}
	return i, err
}

func (k *Keeper) markStaged(names []string, staged bool) error {
	next := editable(k.register)
	for _, name := range names {
		r := next[name]
		r.Held, r.Staged, r.Inherited = true, staged, cluster.SlotUnready
		next[name] = r
		delete(k.evidence.proofs, name)
	}
	return k.enter(next)
}

// install leaves whatever it does not finish to abandonStaged.
func (k *Keeper) install(ctx context.Context, source *pgx.Conn, i image, order Order) error {
	names, dir := slices.Sorted(maps.Keys(i.states)), k.server.Dir()
	if err := k.markStaged(names, true); err != nil {
		return err
	}
	if err := k.server.Chores().Do(ctx, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
			WHERE slot_name = ANY ($1) AND pg_is_in_recovery()`, names)
		return err
	}); err != nil {
		return err
	}
	for name, state := range i.states {
		if err := writeSlot(slotDir(dir, name), state); err != nil {
			return err
		}
	}
	if err := order.Restart(ctx, names); err != nil {
		return err
	}
	// Any sooner, and the shutdown would delete these as needed by no slot.
	if err := i.snapshots.write(dir); err != nil {
		return err
	}
	if err := fetchWAL(ctx, source, dir, i.oldest); err != nil {
		return fmt.Errorf("fetch older WAL from the primary: %w", err)
	}
	return k.markStaged(names, false)
}

// abandonStaged undoes the copies that were interrupted. It is too late for that on a primary.
func (k *Keeper) abandonStaged(ctx context.Context, n node) error {
	for name, r := range k.register {
		var err error
		switch _, loaded := n.slots[name]; {
		case !r.Staged:
			continue
		case !loaded:
			err = eraseSlot(slotDir(k.server.Dir(), name))
		case n.standby:
			err = k.apply(ctx, n, step{verb: remove, slot: name, warning: "its copy was interrupted"})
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
