package slots

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/wal"
)

const (
	// A subscriber that was ahead often fails on its first transaction, and is gone within 20 ms.
	lookoutInterval = 5 * time.Millisecond
	// lookoutSpan is twice what a subscriber takes by default to give up on a lost host.
	lookoutSpan = 2 * time.Minute
)

// A lookout notes from where each consumer first asks to resume. PostgreSQL shows that only while it is connected.
type lookout struct {
	mu    sync.Mutex
	first map[string]wal.LSN
}

// WatchConsumers is for a new primary whose consumers may be ahead. It does not wait, and any goroutine may call it.
func (k *Keeper) WatchConsumers() {
	go func() {
		ctx, cancel := context.WithTimeout(k.life, lookoutSpan)
		defer cancel()
		if err := k.lookout.keep(ctx, k.server); err != nil && ctx.Err() == nil && !postgres.Down(err) {
			k.server.Log().Warn("a logical consumer that was ahead may go unreported", "error", err)
		}
	}()
}

// keep returns once every slot's consumer has come.
func (l *lookout) keep(ctx context.Context, server *postgres.Server) error {
	conn, err := server.Connect(ctx)
	if err != nil {
		return err
	}
	defer postgres.Disconnect(conn)
	for awaited := true; awaited && clock.Sleep(ctx, lookoutInterval); {
		var (
			name string
			at   *wal.LSN
		)
		awaited = false
		rows, _ := conn.Query(ctx, `SELECT slot_name::text, `+requestedAt+slotsWithRequests+` WHERE slot_type = 'logical'`)
		if _, err := pgx.ForEachRow(rows, []any{&name, &at}, func() error {
			awaited = !l.note(name, at) || awaited
			return nil
		}); conn.IsClosed() {
			return nil // the server is stopping
		} else if err != nil {
			return err
		}
	}
	return nil
}

// note reports whether the slot's consumer has been seen.
func (l *lookout) note(name string, at *wal.LSN) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, seen := l.first[name]
	if at != nil && !seen {
		l.first[name] = *at
	}
	return at != nil || seen
}

// inform gives a primary's slots their first requests. On a standby it forgets them.
func (l *lookout) inform(n node) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n.standby {
		clear(l.first)
	}
	for name, at := range l.first {
		if s, exists := n.slots[name]; exists {
			s.resumedAt = at
			n.slots[name] = s
		}
	}
}
