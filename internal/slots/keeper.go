package slots

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/nodestate"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A Keeper looks after the permanent and the logical slots of one server. It is for one goroutine.
type Keeper struct {
	// life bounds the creation of a logical slot, which outlasts the call that begins it.
	life   context.Context
	server *postgres.Server
	// known and register are nil until their files have been read.
	known    memory
	register register
	// creating is the logical slot being created, if any.
	creating atomic.Pointer[string]
	// attempts is when each slot's creation was last begun.
	attempts map[string]time.Time
	lookout  lookout
	logicalState
}

// NewKeeper returns a Keeper whose work ends with life.
func NewKeeper(life context.Context, server *postgres.Server) *Keeper {
	k := &Keeper{life: life, server: server, attempts: map[string]time.Time{}}
	k.lookout.first = map[string]wal.LSN{}
	k.evidence = evidence{proofs: map[string]proof{}, obstacles: map[string]string{}}
	return k
}

func (k *Keeper) recall() error {
	if k.known != nil {
		return nil
	}
	known, knownErr := memoryFile(k.server).Load()
	register, registerErr := registerFile(k.server).Load()
	if err := errors.Join(knownErr, registerErr); err != nil {
		return err
	}
	k.known, k.register = editable(known), editable(register)
	return nil
}

// editable returns a copy of a map that may be nil.
func editable[M ~map[string]V, V any](m M) M {
	clone := M{}
	maps.Copy(clone, m)
	return clone
}

// save replaces what is held, once a change to it is on disk.
func save[M ~map[string]V, V comparable](file nodestate.File[M], held *M, next M) error {
	if maps.Equal(next, *held) {
		return nil
	}
	if err := file.Save(next); err != nil {
		return fmt.Errorf("save %s: %w", file, err)
	}
	*held = next
	return nil
}

func (k *Keeper) enter(next register) error { return save(registerFile(k.server), &k.register, next) }

// An Outcome is what Tend found, and what it leaves for Mend and Copy. The zero one says that the slots could not be read.
type Outcome struct {
	// Positions are those of the permanent slots, for a leader to publish.
	Positions map[string]wal.LSN
	Report    *cluster.SlotReport
	// MaySync says that PostgreSQL's synchronisation with the present leader would destroy nothing.
	MaySync bool

	node      node
	situation Situation
	steps     []step
}

func (o Outcome) slotsTo(verbs ...verb) (names []string) {
	for _, s := range o.steps {
		if slices.Contains(verbs, s.verb) {
			names = append(names, s.slot)
		}
	}
	return names
}

// NeedRestart returns the slots that wait for Copy.
func (o Outcome) NeedRestart() []string { return o.slotsTo(fetch, evict) }

// Tend sees to the permanent slots and looks at the logical ones. A step that fails does not hold up the others.
func (k *Keeper) Tend(ctx context.Context, c Situation) (Outcome, error) {
	if err := k.recall(); err != nil {
		return Outcome{}, err
	}
	if len(c.Declared)+len(k.known)+len(k.register) == 0 && (!c.Leads || !c.HoldsLogical) {
		k.unlink()
		return Outcome{Positions: map[string]wal.LSN{}, Report: &cluster.SlotReport{Timeline: c.Branch.Timeline, Originals: c.Leads}}, nil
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
	steps, next := planPermanent(n, c, k.known, k.register)
	if err := save(memoryFile(k.server), &k.known, next); err != nil {
		return Outcome{}, err
	}
	var failures []error
	for _, s := range steps {
		if err := k.apply(ctx, n, s); err != nil {
			failures = append(failures, fmt.Errorf("%s slot %s: %w", s.verb, s.slot, err))
		}
	}
	outcome := Outcome{Positions: positions(n, c, k.known), node: n, situation: c}
	failures = append(failures, k.surveyLogical(ctx, &outcome))
	return outcome, errors.Join(failures...)
}

func (k *Keeper) look(ctx context.Context) (n node, err error) {
	if err = k.server.Chores().Do(ctx, func(conn *pgx.Conn) (err error) {
		n, err = read(ctx, conn)
		return err
	}); err != nil {
		return n, err
	}
	k.lookout.inform(n)
	if n.free, err = k.server.Dir().FreeWALSpace(); err != nil || !n.standby {
		return n, err
	}
	// PostgreSQL does not notice WAL that went before it loaded a slot.
	n.oldest, err = oldestWAL(k.server.Dir())
	for name, s := range n.slots {
		if s.kind.logical() && s.restart < n.oldest {
			s.lost = true
			n.slots[name] = s
		}
	}
	return n, err
}

func (k *Keeper) apply(ctx context.Context, n node, s step) error {
	switch {
	case s.verb == warn:
		k.server.WarnSparingly("a slot needs attention", "slot", s.slot, "because", s.warning)
		return nil
	case s.verb == create && k.known[s.slot].Kind.logical():
		k.beginCreating(s.slot)
		return nil
	}
	if err := k.server.Chores().Do(ctx, func(conn *pgx.Conn) error { return apply(ctx, conn, n, s) }); err != nil {
		return err
	}
	switch log := k.server.Log(); {
	case s.warning != "":
		log.Warn("gave up a slot", "slot", s.slot, "because", s.warning)
	case s.verb == remove:
		log.Info("dropped a slot that this node no longer needs", "slot", s.slot)
	case s.verb == create:
		log.Info("created a permanent slot", "slot", s.slot)
	}
	return nil
}
