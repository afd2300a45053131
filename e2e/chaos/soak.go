package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

const (
	shortestSoak   = 20 * time.Second
	sampleInterval = time.Second
)

// soak saturates CPU and disk. The primary must keep its role and its
// sessions, and no agent may grow.
func (c *cluster) soak(ctx context.Context, d time.Duration) error {
	primary := c.lastWriter()
	first, dropped := c.clients.Acks()[0], c.clients.Dropped(primary.Name)
	loaded, stop := context.WithTimeout(ctx, d)
	defer stop()
	load, loaded := errgroup.WithContext(loaded)
	c.saturate(loaded, load)

	began, samples := time.Now(), map[*lab.Host][]lab.Usage{}
	for ; loaded.Err() == nil; time.Sleep(sampleInterval) {
		acks := c.clients.Acks()
		if last := acks[len(acks)-1]; last.Timeline != first.Timeline {
			return fmt.Errorf("a needless failover: %s writes on timeline %d", last.Server, last.Timeline)
		}
		for _, node := range c.Nodes {
			usage, err := node.AgentUsage(ctx)
			if err != nil {
				return fmt.Errorf("measuring the agent on %s: %w", node, err)
			}
			samples[node] = append(samples[node], usage)
		}
	}
	if err := errors.Join(load.Wait(), ctx.Err()); err != nil {
		return err
	}
	c.logf("the longest gap between commits was %s", c.clients.LongestGap(began, time.Now()).Round(time.Millisecond))
	now, err := c.awaitService(ctx)
	if err != nil {
		return err
	}
	var errs []error
	if broken := c.clients.Dropped(primary.Name) - dropped; now != primary || broken > 0 {
		errs = append(errs, fmt.Errorf("%s was the primary and %s is; %d sessions broke", primary, now, broken))
	}
	for _, node := range c.Nodes {
		trend, err := flat(samples[node])
		c.logf("%s: %s", node, trend)
		if err != nil {
			errs = append(errs, fmt.Errorf("the agent on %s: %w", node, err))
		}
	}
	return errors.Join(errs...)
}

// saturate keeps every core twice busy, and the disk flushing, until ctx ends.
func (c *cluster) saturate(ctx context.Context, load *errgroup.Group) {
	repeat := func(args ...string) {
		load.Go(func() error {
			for ctx.Err() == nil {
				if _, err := c.Clients.Run(ctx, args...); err != nil && ctx.Err() == nil {
					return fmt.Errorf("the load has stopped: %w", err)
				}
			}
			return nil
		})
	}
	for range 2 * runtime.NumCPU() {
		repeat("sh", "-c", "while :; do :; done")
	}
	for _, name := range []string{"load1", "load2"} {
		repeat("dd", "if=/dev/zero", "of="+filepath.Join(c.Shared, name), "bs=1M", "count=128", "conv=fsync")
	}
}

// flat compares the medians of the second and last quarters of the samples,
// which leaves out the warm-up and any spikes.
func flat(samples []lab.Usage) (trend string, err error) {
	quarter := len(samples) / 4
	if quarter == 0 {
		return "", errors.New("too few samples to show a trend")
	}
	var parts []string
	for _, gauge := range []struct {
		name  string
		of    func(lab.Usage) int
		slack int
	}{
		{"kB of memory", func(u lab.Usage) int { return u.Memory >> 10 }, 6 << 10},
		{"threads", func(u lab.Usage) int { return u.Threads }, 5},
		{"goroutines", func(u lab.Usage) int { return u.Goroutines }, 5},
		{"descriptors", func(u lab.Usage) int { return u.Descriptors }, 3},
	} {
		early, late := median(samples[quarter:2*quarter], gauge.of), median(samples[len(samples)-quarter:], gauge.of)
		part := fmt.Sprintf("%d to %d %s", early, late, gauge.name)
		if parts = append(parts, part); late > early+gauge.slack {
			err = errors.Join(err, errors.New("it grew from "+part))
		}
	}
	return strings.Join(parts, ", "), err
}

func median(samples []lab.Usage, of func(lab.Usage) int) int {
	values := make([]int, len(samples))
	for i, sample := range samples {
		values[i] = of(sample)
	}
	slices.Sort(values)
	return values[len(values)/2]
}
