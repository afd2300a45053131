package slots

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// This file drives PostgreSQL's own synchronisation of slots, which left to itself
// looks as seldom as twice a minute, and never finishes the copy of an idle slot.

const (
	anchorName = "pgbaton_anchor"
	// syncPatience is how long one try waits for the copies, or for a consumer to let go.
	syncPatience  = 2 * time.Second
	cannotConnect = "08006"
	syncStalled   = "PostgreSQL cannot make its copy yet; let the consumer catch up, or see this standby's log"
)

// protect turns a slot's failover option on. That waits for the slot, so a consumer that streams is disconnected.
func (k *Keeper) protect(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, syncPatience)
	defer cancel()
	conn, err := k.server.ConnectReplication(ctx)
	if err != nil {
		return err
	}
	defer postgres.Disconnect(conn)
	pid, altered := conn.PgConn().PID(), make(chan error, 1)
	go func() {
		altered <- conn.PgConn().Exec(ctx, "ALTER_REPLICATION_SLOT "+pgx.Identifier{name}.Sanitize()+" (FAILOVER true)").Close()
	}()
	for {
		select {
		case err := <-altered:
			if err != nil {
				postgres.Signal(int(pid), syscall.SIGTERM) // it would wait for ever, and keep a WAL sender's place
			}
			return err
		case <-time.After(10 * time.Millisecond):
		}
		_ = k.server.Chores().Do(ctx, func(conn *pgx.Conn) error { // the command above reports any failure
			_, err := conn.Exec(ctx, `SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
				WHERE slot_name = $1 AND NOT failover AND pid <> $2`, name, pid)
			return err
		})
	}
}

// synchronise has PostgreSQL make copies of the named slots, and notes why if it does not.
func (k *Keeper) synchronise(ctx context.Context, o Outcome, names []string) error {
	n, originals := o.node, map[string]slot{}
	// A try for older WAL can fail for all, so the others come first.
	lags := func(name string) bool { return k.original(o, name).restart < n.oldest }
	if prompt := slices.DeleteFunc(slices.Clone(names), lags); len(prompt) > 0 {
		names = prompt
	}
	for _, name := range names {
		if original := k.original(o, name); n.hasRoomForWAL(original) {
			originals[name] = original
		} else {
			k.evidence.obstacles[name] = lacksSpace
		}
	}
	if len(originals) == 0 {
		return errors.New(lacksSpace)
	}
	err := k.syncAnchored(ctx, o, originals)
	for name := range originals {
		if delete(k.evidence.obstacles, name); err != nil {
			k.evidence.obstacles[name] = err.Error()
		}
	}
	return err
}

func (k *Keeper) original(o Outcome, name string) slot {
	return k.evidence.original(o.situation.Originals.Find(name))
}

func (k *Keeper) syncAnchored(ctx context.Context, o Outcome, originals map[string]slot) error {
	var oldest slot
	var furthest wal.LSN
	for _, s := range originals {
		if oldest.restart == 0 || s.restart < oldest.restart {
			oldest.restart = s.restart
		}
		if !oldest.catalogXmin.atMost(s.catalogXmin) {
			oldest.catalogXmin = s.catalogXmin
		}
		furthest = max(furthest, s.confirmed)
	}
	brief, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	if err := k.awaitReplay(brief, furthest); err != nil {
		return err
	}
	// Where there is no room for an anchor, the copy of a busy slot still comes in time.
	anchor, anchorErr := k.dropAnchor(brief, oldest)
	if anchorErr == nil {
		defer postgres.Disconnect(anchor)
		postgres.Signal(o.node.receiver, syscall.SIGHUP) // has it send feedback at once
	}
	if k.link != nil {
		found, err := readSnapshots(ctx, k.link, originals)
		if err == nil {
			err = fetchWAL(ctx, k.link, k.server.Dir(), oldest.restart)
		}
		if err = errors.Join(err, found.write(k.server.Dir())); err != nil {
			return fmt.Errorf("fetch what the slot needs from the primary: %w", err)
		}
	}
	return errors.Join(k.awaitSynced(ctx, originals), anchorErr)
}

func (k *Keeper) awaitSynced(ctx context.Context, originals map[string]slot) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	var failure error
	for began, first, left := time.Now(), true, len(originals); time.Since(began) < syncPatience; first = false {
		n, err := k.look(ctx)
		if err != nil {
			return err
		}
		var awaited, inTheWay []string
		begunTooLate := false
		for name, original := range originals {
			switch s, exists := n.slots[name]; {
			case exists && !s.synced:
				inTheWay = append(inTheWay, name)
			case s.kind == original.kind && !s.lost && s.twoPhase == original.twoPhase:
				continue
			case exists && s.kind.Type == "":
				begunTooLate = first
			}
			awaited = append(awaited, name)
		}
		switch {
		case len(awaited) == 0:
			return nil
		case len(awaited) < left:
			began, left = time.Now(), len(awaited)
		}
		// A slot of our own stops the synchronisation. It stays until that is known to reach the primary.
		if failure != nil {
			for _, name := range inTheWay {
				if err := k.server.Chores().Do(ctx, func(conn *pgx.Conn) error { return apply(ctx, conn, n, step{verb: remove, slot: name}) }); err != nil {
					return err
				}
			}
		}
		if begunTooLate {
			postgres.Signal(n.syncWorker, syscall.SIGTERM) // its unfinished copies go with it
		} else if failure = k.wakeSync(ctx, n); unreachable(failure) {
			return failure
		}
		time.Sleep(20 * time.Millisecond)
	}
	if failure != nil {
		return failure
	}
	return errors.New(syncStalled)
}

func unreachable(err error) bool {
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	return err != nil && (!refused || refusal.Code == cannotConnect)
}

// wakeSync has the slots synchronised now. After a failure the worker stays
// away for ten seconds, and only the function says what is wrong.
func (k *Keeper) wakeSync(ctx context.Context, n node) error {
	if n.syncWorker != 0 {
		postgres.Signal(n.syncWorker, syscall.SIGUSR1)
		return nil
	}
	err := k.inDatabase(ctx, k.server.Database(), func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, postgres.SyncSlotsQuery)
		return err
	})
	if refusal, refused := errors.AsType[*pgconn.PgError](err); refused && refusal.Code == cannotConnect {
		return fmt.Errorf("the primary's pg_hba must also let the replication role into postgresql.database: %w", err)
	}
	return err
}
