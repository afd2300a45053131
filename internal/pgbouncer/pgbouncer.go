// Package pgbouncer pauses and resumes PgBouncer's pools through its admin console.
//
// It does not decide when. It connects only to the
// addresses in its settings, and logs what it cannot do.
package pgbouncer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
)

// Poolers are the PgBouncers in front of a cluster. Each method calls all at once, until ctx ends.
type Poolers struct {
	config.PgBouncer
	Warn func(message string, args ...any)
	// Kept, if set, has a pool's session wait for the next step. No login then holds up one pool's pause, or any resumption.
	Kept *Sessions
}

// Sessions are open consoles, by pool.
type Sessions struct{ consoles sync.Map }

// longestKeep ends a session whose handover was called off.
const longestKeep = time.Minute

func (s *Sessions) keep(pool cluster.Pool, c *console) {
	if s == nil {
		c.close()
		return
	}
	if old, had := s.consoles.Swap(pool, c); had {
		old.(*console).close()
	}
	time.AfterFunc(longestKeep, func() {
		if s.consoles.CompareAndDelete(pool, c) {
			c.close()
		}
	})
}

// take returns a pool's kept session, or nil.
func (s *Sessions) take(pool cluster.Pool) *console {
	if s == nil {
		return nil
	}
	kept, _ := s.consoles.LoadAndDelete(pool)
	c, _ := kept.(*console)
	return c
}

// resume reports whether a kept session has resumed the pool.
func (s *Sessions) resume(ctx context.Context, pool cluster.Pool) bool {
	c := s.take(pool)
	if c == nil {
		return false
	}
	defer c.close()
	return c.run(ctx, "RESUME", pool.Database) == nil
}

// Survey returns the pools that can be paused, and that nobody has.
func (p *Poolers) Survey(ctx context.Context) []cluster.Pool {
	databases := p.Databases
	if len(databases) == 0 {
		databases = []string{""}
	}
	var pools []cluster.Pool
	for _, address := range p.Addresses {
		for _, database := range databases {
			pools = append(pools, cluster.Pool{Address: address, Database: database})
		}
	}
	return filter(pools, func(pool cluster.Pool) bool {
		c, err := p.openRunning(ctx, pool)
		if err != nil {
			p.Warn(notPaused, "pool", pool, "reason", err)
			return false
		}
		p.Kept.keep(pool, c)
		return true
	})
}

const notPaused = "a pool of PgBouncer is left as it is for this handover"

// openRunning connects to a pool's console, unless the pool is paused.
func (p *Poolers) openRunning(ctx context.Context, pool cluster.Pool) (*console, error) {
	c, err := p.open(ctx, pool)
	if err != nil {
		return nil, err
	}
	paused, err := c.isPaused(ctx, pool.Database)
	if paused {
		err = errors.New("someone else has paused it, and must resume it")
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// reuseRunning is openRunning, but prefers the session of the survey.
func (p *Poolers) reuseRunning(ctx context.Context, pool cluster.Pool) (*console, error) {
	if c := p.Kept.take(pool); c != nil {
		if paused, err := c.isPaused(ctx, pool.Database); !paused && err == nil && slices.Contains(p.Addresses, pool.Address) {
			return c, nil
		}
		c.close()
	}
	return p.openRunning(ctx, pool)
}

var errUnlisted = errors.New("it is no longer in pgbouncer.addresses")

func (p *Poolers) open(ctx context.Context, pool cluster.Pool) (*console, error) {
	if !slices.Contains(p.Addresses, pool.Address) {
		return nil, errUnlisted
	}
	return connect(ctx, &p.PgBouncer, pool.Address)
}

// Pause pauses pools and waits for their transactions to end. It returns those that may have obeyed.
func (p *Poolers) Pause(ctx context.Context, pools []cluster.Pool) []cluster.Pool {
	return filter(pools, func(pool cluster.Pool) bool {
		c, err := p.reuseRunning(ctx, pool)
		if err != nil {
			p.Warn(notPaused, "pool", pool, "reason", err)
			return false
		}
		waiting, drained := context.WithCancel(ctx)
		var watcher sync.WaitGroup
		watcher.Go(func() { p.watchDrain(waiting, pool, drained) })
		err = c.run(waiting, "PAUSE", pool.Database)
		interrupted := waiting.Err() != nil
		drained()
		watcher.Wait()
		if err == nil {
			p.Kept.keep(pool, c)
			return true
		}
		c.close()
		switch {
		case says(err, "already suspended/paused") || namesNoPool(err):
			p.Warn(notPaused, "pool", pool, "reason", err)
			return false
		case ctx.Err() != nil:
			p.Warn("transactions in PgBouncer have outlasted pgbouncer.pause_timeout; the handover will end them", "pool", pool)
		case !interrupted:
			p.Warn("PgBouncer did not confirm its pause", "pool", pool, "error", err)
		}
		return true
	})
}

const (
	// usualDrain is how long a PAUSE is left alone: a login takes PgBouncer's one thread from the transactions.
	usualDrain = 60 * time.Millisecond
	drainPoll  = 15 * time.Millisecond
)

// watchDrain calls drained once a pending PAUSE waits for nothing that will end soon.
func (p *Poolers) watchDrain(ctx context.Context, pool cluster.Pool, drained func()) {
	if !clock.Sleep(ctx, usualDrain) {
		return
	}
	c, err := p.open(ctx, pool)
	if err != nil {
		return // the answer to PAUSE will have to do
	}
	defer c.close()
	for paused := false; ; {
		if !paused {
			paused, _ = c.isPaused(ctx, pool.Database)
		}
		if paused && c.onlySessionsRemain(ctx, pool.Database) {
			drained()
		}
		if !clock.Sleep(ctx, drainPoll) {
			return
		}
	}
}

// Resume resumes pools, and returns those that may still be paused.
func (p *Poolers) Resume(ctx context.Context, pools []cluster.Pool) []cluster.Pool {
	return filter(pools, func(pool cluster.Pool) bool {
		if p.Kept.resume(ctx, pool) {
			return false
		}
		c, err := p.open(ctx, pool)
		if err == nil {
			defer c.close()
			err = c.run(ctx, "RESUME", pool.Database)
		}
		switch {
		case err == nil || says(err, "is not paused") || namesNoPool(err):
			return false
		case errors.Is(err, errUnlisted):
			p.Warn("a pool of PgBouncer may still be paused; run RESUME on its console", "pool", pool, "reason", err)
			return false
		}
		p.Warn("a pool of PgBouncer may still be paused; trying until it answers", "pool", pool, "error", err)
		return true
	})
}

// filter returns the pools that pass a test, which it runs on all at once.
func filter(pools []cluster.Pool, test func(cluster.Pool) bool) (passed []cluster.Pool) {
	results := make([]bool, len(pools))
	var tests sync.WaitGroup
	for i, pool := range pools {
		tests.Go(func() { results[i] = test(pool) })
	}
	tests.Wait()
	for i, pool := range pools {
		if results[i] {
			passed = append(passed, pool)
		}
	}
	return passed
}
