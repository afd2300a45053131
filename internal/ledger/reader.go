package ledger

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/clock"
)

// A Sighting is the first time that a durable write's row was read on a primary.
type Sighting struct {
	ID     int64
	Server string
	At     time.Time
}

// The newest rows are the ones that a failover could take back.
const readNewest = "SELECT array(SELECT id FROM " + Table + " WHERE id % 2 = 0 ORDER BY id DESC LIMIT 16)"

// keepReading keeps one session to one server, whatever that server's role.
func (l *Ledger) keepReading(ctx context.Context, server string) {
	for ok := true; ok; ok = clock.Sleep(ctx, refusalPause) {
		conn, err := pgx.ConnectConfig(ctx, l.servers[server])
		if err != nil {
			continue
		}
		for !conn.IsClosed() && clock.Sleep(ctx, localPace+l.pause) {
			if l.read(ctx, conn, server) != nil {
				clock.Sleep(ctx, refusalPause)
			}
		}
		_ = conn.Close(ctx)
	}
}

func (l *Ledger) read(ctx context.Context, conn *pgx.Conn, server string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var standby bool
	if err := conn.QueryRow(ctx, "SELECT pg_is_in_recovery()").Scan(&standby); err != nil || standby {
		return err
	}
	var ids []int64
	if err := conn.QueryRow(ctx, readNewest).Scan(&ids); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range ids {
		if _, known := l.seen[id]; !known {
			l.seen[id] = Sighting{ID: id, Server: server, At: time.Now()}
		}
	}
	return nil
}

func (l *Ledger) noteCancelled(id int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cancelled[id] = true
}

// Sightings returns what the readers have seen, in order of ID. It leaves out
// a row whose writer gave up waiting, as that makes it visible with no standby.
func (l *Ledger) Sightings() []Sighting {
	l.mu.Lock()
	defer l.mu.Unlock()
	var sightings []Sighting
	for id, sighting := range l.seen {
		if !l.cancelled[id] {
			sightings = append(sightings, sighting)
		}
	}
	slices.SortFunc(sightings, func(a, b Sighting) int { return cmp.Compare(a.ID, b.ID) })
	return sightings
}

// Rows returns the ID of every row that a server shows, in order.
func (l *Ledger) Rows(ctx context.Context, server string) (ids []int64, err error) {
	return l.queryIDs(ctx, server, "SELECT array(SELECT id FROM "+Table+" ORDER BY 1)")
}

func (l *Ledger) queryIDs(ctx context.Context, server, query string, args ...any) (ids []int64, err error) {
	config, ok := l.servers[server]
	if !ok {
		return nil, fmt.Errorf("the ledger has no server %q", server)
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	if err == nil {
		defer func() { _ = conn.Close(ctx) }()
		err = conn.QueryRow(ctx, query, args...).Scan(&ids)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the ledger on %s: %w", server, err)
	}
	return ids, nil
}
