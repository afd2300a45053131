package subscriptions

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/postgres"
)

// retryInterval spaces the tries at a subscription that could not be changed.
const retryInterval = time.Second

// A Keeper tends the subscriptions of one server. Tend is for one goroutine.
type Keeper struct {
	life   context.Context
	server *postgres.Server
	before []Subscription

	mu       sync.Mutex
	busy     map[lane]bool
	failures map[uint32]failure
}

// A lane is one connection's worth of work. A database has one for its quick
// changes, and each hold has its own, since it lasts as long as the standbys lag.
type lane struct {
	database string
	held     uint32
}

type failure struct {
	err error
	at  time.Time
}

// A Finding is a subscription, and why a failover may lose its rows, if it may.
type Finding struct {
	Subscription
	Risk string
}

// NewKeeper returns a Keeper whose work ends with life.
func NewKeeper(life context.Context, server *postgres.Server) *Keeper {
	return &Keeper{life: life, server: server, busy: map[lane]bool{}, failures: map[uint32]failure{}}
}

// Tend looks at a primary's subscriptions, and begins what they need without waiting for it.
func (k *Keeper) Tend(ctx context.Context, situation Situation) ([]Finding, error) {
	now, err := look(ctx, k.server)
	if err != nil {
		return nil, fmt.Errorf("list the subscriptions: %w", err)
	}
	steps := plan(situation, now, k.before)
	k.before = now

	k.mu.Lock()
	defer k.mu.Unlock()
	maps.DeleteFunc(k.failures, func(oid uint32, _ failure) bool {
		return !slices.ContainsFunc(steps, func(s step) bool { return s.subscription.OID == oid })
	})
	k.begin(steps)
	var findings []Finding
	for _, s := range now {
		findings = append(findings, Finding{s, risk(situation, s, k.failures[s.OID].err)})
	}
	return findings, nil
}

// begin is called with mu held.
func (k *Keeper) begin(steps []step) {
	due := map[lane][]step{}
	for _, s := range steps {
		l := lane{database: s.subscription.Database}
		if s.action != secure {
			l.held = s.subscription.OID
		}
		if !k.busy[l] && time.Since(k.failures[s.subscription.OID].at) >= retryInterval {
			due[l] = append(due[l], s)
		}
	}
	for l, steps := range due {
		k.busy[l] = true
		go k.work(l, steps)
	}
}

func (k *Keeper) work(l lane, steps []step) {
	defer func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.busy, l)
	}()
	// No time-out: each try at a locked database would leave a backend waiting.
	conn, err := k.server.ConnectTo(k.life, l.database)
	if err != nil {
		for _, s := range steps {
			k.note(s, err)
		}
		return
	}
	defer postgres.Disconnect(conn)
	for _, s := range steps {
		// A subscription that was dropped meanwhile needs nothing, and a stopping server is no fault.
		if err := k.take(conn, s); !errors.Is(err, pgx.ErrNoRows) && !conn.IsClosed() {
			k.note(s, err)
		}
	}
}

func (k *Keeper) take(conn *pgx.Conn, s step) error {
	if s.action == secure {
		return makeWait(k.life, conn, s.subscription.OID)
	}
	// A hold can last for hours, over which an earlier failure must not be reported.
	return holdWorkers(k.life, conn, s.subscription.OID, s.action == stopAndHold, func() { k.remember(s, nil) })
}

func (k *Keeper) note(s step, err error) {
	if k.life.Err() != nil || postgres.Down(err) {
		return
	}
	err = cause(err)
	names := []any{"subscription", s.subscription.Name, "database", s.subscription.Database}
	switch {
	case err != nil && s.action == secure:
		k.server.WarnSparingly("cannot make a subscription wait for the standbys, so a failover may lose its rows", append(names, "error", err)...)
	case errors.Is(err, errLocked):
		// Most likely by an earlier agent's hold, which nobody should be told to end.
	case err != nil:
		k.server.WarnSparingly("cannot hold back a subscription's new workers while the standbys lag", append(names, "error", err)...)
	case !s.subscription.waitsForFlush():
		k.server.Log().Info("set synchronous_commit = on for a subscription, so that a failover loses none of its rows",
			append(names, "was", s.subscription.Commit)...)
	}
	k.remember(s, err)
}

func (k *Keeper) remember(s step, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if delete(k.failures, s.subscription.OID); err != nil {
		k.failures[s.subscription.OID] = failure{err, time.Now()}
	}
}
