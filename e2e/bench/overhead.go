package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/clock"
)

const (
	// overheadTarget is the least share of bare PostgreSQL's rate that a cluster with agents may have.
	overheadTarget = 0.98
	pairsPerRun    = 6
	// turnSettling keeps the work of pausing and resuming out of the next run.
	turnSettling = 300 * time.Millisecond
	// throughputMegabytes gives each of 16 clients a branch of its own to update.
	throughputMegabytes = 16 * megabytesPerScale
)

// withTables calls use with a new pgbaton cluster that has pgbench's tables.
func withTables(ctx context.Context, options lab.Options, use func(l *lab.Lab, primary *lab.Host) error) error {
	options.Local = trustAll()
	return withCluster(ctx, system{name: "pgbaton"}, options, func(l *lab.Lab) error {
		primary, err := waitWhole(ctx, l)
		if err == nil {
			err = fill(ctx, l, primary, throughputMegabytes)
		}
		if err == nil {
			_, err = primary.SQL(ctx, "CHECKPOINT")
		}
		if err == nil {
			_, err = waitWhole(ctx, l)
		}
		if err != nil {
			return err
		}
		return use(l, primary)
	})
}

// studyOverhead runs pgbench on the same three servers with and without their agents, by turns.
func studyOverhead(ctx context.Context, p plan) error {
	return withTables(ctx, lab.Options{}, func(l *lab.Lab, primary *lab.Host) error {
		header("pgbench with 16 clients, transactions a second", "With agents", "Without", "Ratio", "The three agents' share of the processors", "Target")
		for _, script := range []string{"select-only", "tpcb-like"} {
			var with, without overheadSeries
			measure := func(s *overheadSeries) error { return s.add(ctx, l, primary, script) }
			// In the order with, without, without, with, neither side always follows the other.
			for range pairsPerRun * p.runs / 2 {
				err := measure(&with)
				if err == nil {
					err = withoutAgents(ctx, l, func() error { return errors.Join(measure(&without), measure(&without)) })
				}
				if err = errors.Join(err, measure(&with)); err != nil {
					return err
				}
			}
			ratio, margin := pairedRatio(with.rates, without.rates)
			row(script, fmt.Sprintf("%.0f", median(with.rates)), fmt.Sprintf("%.0f", median(without.rates)), fmt.Sprintf("%.3f ± %.3f", ratio, margin),
				fmt.Sprintf("%.2f%%", 100*with.agents.Seconds()/with.elapsed.Seconds()/float64(runtime.NumCPU())),
				judge(fmt.Sprint(overheadTarget), ratio >= overheadTarget))
		}
		return nil
	})
}

type overheadSeries struct {
	rates []float64
	// agents is the processor time that they used while elapsed went by.
	agents, elapsed time.Duration
}

func (s *overheadSeries) add(ctx context.Context, l *lab.Lab, primary *lab.Host, script string) error {
	used := func() (total time.Duration, err error) {
		for _, node := range l.Nodes {
			cpu, cpuErr := node.CPU(lab.Supervision)
			total, err = total+cpu, errors.Join(err, cpuErr)
		}
		return total, err
	}
	before, beforeErr := used()
	began := time.Now()
	_, rate, err := pgbench(ctx, l, "--builtin="+script, "--client=16", "--jobs=2", "--host="+primary.IP)
	after, afterErr := used()
	s.rates, s.agents, s.elapsed = append(s.rates, rate), s.agents+after-before, s.elapsed+time.Since(began)
	return errors.Join(beforeErr, err, afterErr)
}

// freezeAgents pauses the cluster and freezes every agent and guard. That leaves the servers, their
// settings and their buffers as they are, which a restart under pg_ctl would not.
func freezeAgents(ctx context.Context, l *lab.Lab) error {
	if _, err := l.Ctl(ctx, "pause", "--wait"); err != nil {
		return err
	}
	var errs []error
	for _, node := range l.Nodes {
		errs = append(errs, node.Freeze(lab.Agent, lab.Guard))
	}
	clock.Sleep(ctx, turnSettling)
	return errors.Join(errs...)
}

func withoutAgents(ctx context.Context, l *lab.Lab, do func() error) error {
	if err := freezeAgents(ctx, l); err != nil {
		return err
	}
	errs := []error{do()}
	for _, node := range l.Nodes {
		errs = append(errs, node.Thaw())
	}
	_, resumeErr := l.Ctl(ctx, "resume", "--wait")
	_, wholeErr := waitWhole(ctx, l)
	clock.Sleep(ctx, turnSettling)
	return errors.Join(append(errs, resumeErr, wholeErr)...)
}
