package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// An episode is one fault, or several that overlap.
type episode struct {
	faults []fault
	// If rest is zero the cluster must then heal. Otherwise the next episode
	// begins after rest, during the recovery.
	rest time.Duration
}

// A fault is drawn without a look at the cluster, so that a seed fixes it.
type fault struct {
	kind       int
	from, till time.Duration
	// onPrimary aims it at the last writer. dice settles every other choice.
	onPrimary bool
	dice      int
}

// drawEpisode makes about half of the faults outlast a failover, which takes timeout to begin.
func drawEpisode(random *rand.Rand, kinds []kind, timeout time.Duration) (e episode) {
	upTo := func(d time.Duration) time.Duration { return time.Duration(1 + random.Int64N(int64(d))) }
	var from time.Duration
	for range []int{1, 1, 1, 2, 2, 3}[random.IntN(6)] {
		lasts := upTo(timeout)
		switch n := random.IntN(20); {
		case n == 0:
			// Past the guard's grace and primary_hang_timeout.
			lasts = timeout + 10*time.Second
		case n < 12:
			lasts = timeout + 500*time.Millisecond + upTo(2500*time.Millisecond)
		}
		e.faults = append(e.faults, fault{
			kind: random.IntN(len(kinds)), from: from, till: from + lasts,
			onPrimary: random.IntN(5) < 3, dice: random.IntN(1 << 30),
		})
		// The next strikes within a quick handover, or at any time.
		from += upTo([]time.Duration{200 * time.Millisecond, lasts, lasts}[random.IntN(3)])
	}
	if random.IntN(3) == 0 {
		e.rest = upTo(1500 * time.Millisecond)
	}
	return e
}

// torment plays episodes until so many faults have struck, or the time is up.
func (c *cluster) torment(ctx context.Context, random *rand.Rand, faults int) error {
	timeout := 2 * time.Second
	if c.options.mode == "off" {
		// A new etcd leader starts every lease afresh.
		timeout = (asyncTTL + 10) * time.Second
	}
	began := time.Now()
	for len(c.faults) < faults && (c.options.duration == 0 || time.Since(began) < c.options.duration) {
		e := drawEpisode(random, c.options.kinds, timeout)
		if err := c.play(ctx, e); err != nil {
			return err
		}
		if e.rest > 0 {
			time.Sleep(e.rest)
			continue
		}
		mended := time.Now()
		primary, err := c.awaitService(ctx)
		if err != nil {
			return err
		}
		c.logf("whole after %s, led by %s", time.Since(mended).Round(100*time.Millisecond), primary)
		if err := c.audit(ctx, primary); err != nil {
			return err
		}
	}
	return nil
}

// play strikes and undoes an episode's faults, each at its time.
func (c *cluster) play(ctx context.Context, e episode) error {
	type step struct {
		at time.Duration
		do func() error
	}
	var steps []step
	for _, f := range e.faults {
		undo := nothing
		steps = append(steps,
			step{f.from, func() (err error) { undo, err = c.strike(ctx, f); return err }},
			step{f.till, func() error { return undo() }})
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	began := time.Now()
	for _, s := range steps {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Until(began.Add(s.at))):
		}
		if err := cmp.Or(c.agentsRun(), s.do()); err != nil {
			return err
		}
	}
	return nil
}

func nothing() error { return nil }

// strike neither counts nor undoes a fault that finds no victim.
func (c *cluster) strike(ctx context.Context, f fault) (undo func() error, err error) {
	spared := slices.DeleteFunc(slices.Clone(c.Nodes), func(h *lab.Host) bool { return c.afflicted[h] })
	if len(spared) == 0 {
		return nothing, nil
	}
	victim, role := spared[f.dice%len(spared)], "standby"
	if f.onPrimary && !c.afflicted[c.lastWriter()] {
		victim = c.lastWriter()
	}
	if victim == c.lastWriter() {
		role = "primary"
	}
	k, at := c.options.kinds[f.kind], time.Now()
	b := blow{cluster: c, ctx: ctx, victim: victim, dice: f.dice / len(spared)}
	if err := k.strike(b); errors.Is(err, lab.ErrNoProcess) {
		return nothing, nil
	} else if err != nil {
		return nil, fmt.Errorf("staging %s on %s: %w", k.name, victim, err)
	}
	c.afflicted[victim] = true
	text := fmt.Sprintf("%s on %s (%s) for %s", k.name, victim, role, (f.till - f.from).Round(10*time.Millisecond))
	c.faults = append(c.faults, at.Format(clockFormat)+" "+text)
	c.logf("fault %d: %s", len(c.faults), text)
	return func() error {
		delete(c.afflicted, victim)
		if k.undo == nil {
			return nil
		}
		return k.undo(b)
	}, nil
}
