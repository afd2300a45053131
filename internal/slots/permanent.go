package slots

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/nodestate"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A Keeper looks after the permanent slots of one server. It is for one goroutine.
type Keeper struct {
	// life bounds the creation of a logical slot, which outlasts the call that begins it.
	life   context.Context
	server *postgres.Server
	file   nodestate.File[memory]
	// known is nil until file has been read.
	known memory
	// creating is the logical slot being created, if any.
	creating atomic.Pointer[string]
	// attempts is when each slot's creation was last begun.
	attempts map[string]time.Time
	// copies are the logical copies that the last Tend found, and proofs what is known of each.
	copies map[string]slot
	proofs map[string]proof
}

// NewKeeper returns a Keeper whose work ends with life.
func NewKeeper(life context.Context, server *postgres.Server) *Keeper {
	return &Keeper{life: life, server: server, file: memoryFile(server), attempts: map[string]time.Time{}, proofs: map[string]proof{}}
}

func (k *Keeper) recall() error {
	if k.known != nil {
		return nil
	}
	known, err := k.file.Load()
	if err == nil {
		k.known = known.clone()
	}
	return err
}

func (k *Keeper) remember(next memory) error {
	if maps.Equal(next, k.known) {
		return nil
	}
	if err := k.file.Save(next); err != nil {
		return fmt.Errorf("save %s: %w", k.file, err)
	}
	k.known = next
	return nil
}

// Note remembers which logical slots another leader has published, so that this
// node never starts one of them afresh. The server need not be running.
func (k *Keeper) Note(declared []config.Slot, published map[string]wal.LSN) error {
	if err := k.recall(); err != nil {
		return err
	}
	return k.remember(k.known.noting(declared, published))
}

// An Outcome is what Tend leaves to its caller.
type Outcome struct {
	// Positions are for a leader to publish. They are nil if the slots could not be read.
	Positions map[string]wal.LSN
	// Missing are the logical slots that this standby needs Copy for.
	Missing []string
}

// Tend does all that needs no restart. A step that fails does not hold up the others.
func (k *Keeper) Tend(ctx context.Context, c Situation) (Outcome, error) {
	if err := k.recall(); err != nil {
		return Outcome{}, err
	}
	if len(c.Declared) == 0 && len(k.known) == 0 {
		return Outcome{Positions: map[string]wal.LSN{}}, nil
	}
	creating := k.creating.Load()
	n, err := k.look(ctx)
	if err != nil || !c.Leads && !n.standby {
		return Outcome{}, err
	}
	if err := k.abandonStaged(ctx, n); err != nil {
		return Outcome{}, err
	}
	if creating != nil {
		if _, visible := n.slots[*creating]; !visible {
			n.slots[*creating] = slot{kind: k.known[*creating].Kind, holder: -1}
		}
	}
	steps, next := planPermanent(n, c, k.known)
	if err := k.remember(next); err != nil {
		return Outcome{}, err
	}
	var outcome Outcome
	var failures []error
	for _, s := range steps {
		if s.verb == fetch {
			outcome.Missing = append(outcome.Missing, s.slot)
		} else if err := k.apply(ctx, n, s); err != nil {
			failures = append(failures, fmt.Errorf("%s slot %s: %w", s.verb, s.slot, err))
		}
	}
	k.noteCopies(n, c)
	outcome.Positions = positions(n, c, k.known)
	return outcome, errors.Join(failures...)
}

func (k *Keeper) look(ctx context.Context) (n node, err error) {
	if err = k.server.Chores().Do(ctx, func(conn *pgx.Conn) (err error) {
		n, err = read(ctx, conn)
		return err
	}); err != nil {
		return n, err
	}
	if n.free, err = k.server.Dir().FreeWALSpace(); err != nil || !n.standby {
		return n, err
	}
	// PostgreSQL does not notice WAL that went before it loaded a slot.
	oldest, err := k.oldestWAL()
	for name, s := range n.slots {
		if s.kind.logical() && s.restart < oldest {
			s.lost = true
			n.slots[name] = s
		}
	}
	return n, err
}

// oldestWAL returns where the oldest file in pg_wal begins.
func (k *Keeper) oldestWAL() (oldest wal.LSN, err error) {
	dir := k.server.Dir()
	files, err := os.ReadDir(dir.WALDir())
	geometry := dir.Geometry()
	if err != nil || geometry.SegmentSize == 0 {
		return 0, err
	}
	for _, file := range files {
		if start, ok := geometry.ParseSegmentName(file.Name()); ok && (oldest == 0 || start.LSN < oldest) {
			oldest = start.LSN
		}
	}
	return oldest, nil
}

func (k *Keeper) apply(ctx context.Context, n node, s step) error {
	switch logical := k.known[s.slot].Kind.logical(); {
	case s.verb == warn:
		k.server.WarnSparingly("a permanent slot needs attention", "slot", s.slot, "because", s.warning)
		return nil
	case s.verb == create && logical:
		k.beginCreating(s.slot)
		return nil
	case s.verb == advance && logical:
		err := k.advanceLogical(ctx, s)
		if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != undefinedFile {
			return err
		}
		s = step{verb: remove, slot: s.slot, warning: "this copy lacks WAL that it needs"}
	}
	if err := k.server.Chores().Do(ctx, func(conn *pgx.Conn) error { return apply(ctx, conn, n, s) }); err != nil {
		return err
	}
	switch log := k.server.Log(); {
	case s.warning != "":
		log.Warn("gave up a permanent slot", "slot", s.slot, "because", s.warning)
	case s.verb == remove:
		log.Info("dropped a slot that is no longer permanent on this node", "slot", s.slot)
	case s.verb == create:
		log.Info("created a permanent slot", "slot", s.slot)
	}
	return nil
}
