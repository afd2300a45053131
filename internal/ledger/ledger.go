// Package ledger writes to a cluster as its clients do and records every
// acknowledgement, so that a drill can tell how long writes stopped, whether a
// commit was lost, and whether two servers took writes at once.
//
// It knows only the servers' addresses: nothing of agents or etcd.
package ledger

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// Table is where the writers insert. They create it.
const Table = "pgbaton_ledger"

// A Server is one PostgreSQL server; Addr is its host:port.
type Server struct {
	Name, Addr string
}

// Config says where and how to write.
type Config struct {
	Servers []Server
	// Database defaults to postgres.
	User, Password, Database string
	// TLS and Dial are optional.
	TLS  *tls.Config
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// Local adds a writer with synchronous_commit = local for each server.
	// A stale primary cannot hide from it by waiting for a standby.
	Local bool
	// Read adds a reader for each server, whose findings Sightings returns.
	Read bool
	// Pause is added between a client's statements, to lighten the load.
	Pause time.Duration
}

// An Ack is a commit that a server reported as done, with no warning.
type Ack struct {
	ID       int64
	Server   string
	Timeline wal.Timeline
	// Durable is false for a synchronous_commit = local write, which may be lost.
	Durable     bool
	Sent, Acked time.Time
}

// A Ledger is a set of running writers and their record. Its methods may be
// called at any time, from any goroutine.
type Ledger struct {
	servers map[string]*pgx.ConnConfig
	pause   time.Duration
	lastID  atomic.Int64
	stop    context.CancelFunc
	writers sync.WaitGroup

	mu      sync.Mutex
	acks    []Ack // in order of Acked
	dropped map[string]int
	lastErr error
	// seen is by ID. cancelled holds the IDs whose writer stopped waiting.
	seen      map[int64]Sighting
	cancelled map[int64]bool
}

// Start begins writing to every server at once, until Stop or the end of ctx.
// The servers need not be up.
func Start(ctx context.Context, config Config) (*Ledger, error) {
	l := &Ledger{servers: map[string]*pgx.ConnConfig{}, pause: config.Pause,
		dropped: map[string]int{}, seen: map[int64]Sighting{}, cancelled: map[int64]bool{}}
	// Earlier ledgers may have left rows in the table.
	l.lastID.Store(time.Now().UnixNano() &^ 1)
	for _, server := range config.Servers {
		conn, err := config.connConfig(server)
		if err != nil {
			return nil, fmt.Errorf("server %s: %w", server.Name, err)
		}
		l.servers[server.Name] = conn
	}
	ctx, l.stop = context.WithCancel(ctx)
	for name := range l.servers {
		l.writers.Go(func() { (&writer{ledger: l, server: name, durable: true}).run(ctx) })
		if config.Local {
			l.writers.Go(func() { (&writer{ledger: l, server: name}).run(ctx) })
		}
		if config.Read {
			l.writers.Go(func() { l.keepReading(ctx, name) })
		}
	}
	return l, nil
}

// Stop ends the writers and waits for them. The record stays readable.
func (l *Ledger) Stop() {
	l.stop()
	l.writers.Wait()
}

// Acks returns every acknowledgement so far, oldest first. Do not modify it.
func (l *Ledger) Acks() []Ack {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.acks)
}

// Dropped returns how many open sessions to a server have broken.
func (l *Ledger) Dropped(server string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dropped[server]
}

// WaitAck returns the first durable acknowledgement of a write sent after
// since, waiting for it if need be.
func (l *Ledger) WaitAck(ctx context.Context, since time.Time) (Ack, error) {
	for seen := 0; ; {
		acks := l.Acks()
		for _, ack := range acks[seen:] {
			if ack.Durable && ack.Sent.After(since) {
				return ack, nil
			}
		}
		seen = len(acks)
		if !clock.Sleep(ctx, durablePace) {
			return Ack{}, l.silence(ctx.Err())
		}
	}
}

func (l *Ledger) silence(cause error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lastErr == nil {
		return fmt.Errorf("no server acknowledged a commit: %w", cause)
	}
	return fmt.Errorf("no server acknowledged a commit: %w (last error: %w)", cause, l.lastErr)
}

// LongestGap returns the longest time between from and to in which no durable
// commit was acknowledged.
func (l *Ledger) LongestGap(from, to time.Time) time.Duration { return longestGap(l.Acks(), from, to) }

// Overlaps returns the writes that show two servers taking writes at once.
func (l *Ledger) Overlaps() []Overlap { return FindOverlaps(l.Acks()) }

// Missing returns the IDs of durable commits, acknowledged before the call,
// that a server does not show. A standby may merely not have replayed them yet.
func (l *Ledger) Missing(ctx context.Context, server string) ([]int64, error) {
	var ids []int64
	for _, ack := range l.Acks() {
		if ack.Durable {
			ids = append(ids, ack.ID)
		}
	}
	missing, err := l.queryIDs(ctx, server, "SELECT array(SELECT unnest($1::bigint[]) EXCEPT SELECT id FROM "+Table+" ORDER BY 1)", ids)
	if isUndefinedTable(err) {
		return ids, nil
	}
	return missing, err
}
