package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// runsPerCluster spreads a long series over several clusters.
	runsPerCluster = 5
	// tailAllowance is how far the 95th percentile may lie past the median's target.
	tailAllowance = 200 * time.Millisecond
)

// studyFaults prints the write gap of each scenario on each system.
func studyFaults(ctx context.Context, p plan) error {
	var rows [][]*faultSeries
	var alone, ours, theirs []func()
	for _, scenario := range p.scenarios {
		for _, system := range p.systems {
			runs, queue := p.faultRuns, &ours
			if !system.isPgbaton() {
				if scenario.dynamic != nil {
					continue
				}
				runs, queue = p.runs, &theirs
			}
			if scenario.busy {
				queue = &alone
			}
			var parts []*faultSeries
			for left := runs; left > 0; left -= runsPerCluster {
				part := &faultSeries{scenario: scenario, system: system}
				parts, *queue = append(parts, part), append(*queue, func() { part.measure(ctx, min(left, runsPerCluster), p.bound) })
			}
			rows = append(rows, parts)
		}
	}
	if len(rows) == 0 {
		return nil
	}
	runAll(ctx, alone, 1)
	runAll(ctx, ours, p.labs)
	runAll(ctx, theirs, p.patroniLabs)
	header("Fault", "System", "Median gap", "95th percentile", "Worst gap", "Lost commits", "Two-writer overlaps", "Same primary", "Healed", "Target")
	var errs []error
	for _, parts := range rows {
		whole := parts[0]
		for _, part := range parts[1:] {
			whole.runs, whole.err = append(whole.runs, part.runs...), errors.Join(whole.err, part.err)
		}
		whole.print()
		errs = append(errs, whole.verdict())
	}
	return errors.Join(errs...)
}

func runAll(ctx context.Context, jobs []func(), atOnce int) {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, job := range jobs {
		group.Go(func() error {
			if ctx.Err() == nil {
				job()
			}
			return nil
		})
	}
	_ = group.Wait() // each series keeps its own error
}

func (s *faultSeries) print() {
	if len(s.runs) == 0 {
		row(s.scenario.title, s.system.name, notMeasured)
		return
	}
	t := s.tally()
	outOf := func(n int) string { return fmt.Sprintf("%d of %d", n, len(s.runs)) }
	worst, tail, target := seconds(slices.Max(t.gaps)), percentile(t.gaps, 95), ""
	if t.stalled > 0 {
		worst += " (no failover until mended in " + outOf(t.stalled) + ")"
	}
	if s.system.isPgbaton() {
		stayed := s.scenario.rideOut == 0 || t.samePrimary == len(s.runs)
		quick := median(t.gaps) <= s.scenario.target && tail <= s.scenario.target+tailAllowance
		target = judge(fmt.Sprint(s.scenario.target.Seconds(), " s"), quick && stayed && s.verdict() == nil)
	}
	row(s.scenario.title, s.system.name, seconds(median(t.gaps)), seconds(tail), worst,
		fmt.Sprint(t.lost), fmt.Sprint(t.overlaps), outOf(t.samePrimary), outOf(t.healed), target)
}
