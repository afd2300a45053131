package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

const (
	// overheadTarget is the least share of bare PostgreSQL's rate that a cluster with agents may have.
	overheadTarget = 0.98
	pairsPerRun    = 6
	// throughputMegabytes gives each of 16 clients a branch of its own to update.
	throughputMegabytes = 16 * megabytesPerScale
)

// withTables calls use with a new pgbaton cluster that has pgbench's tables.
func withTables(ctx context.Context, options lab.Options, use func(l *lab.Lab, primary *lab.Host) error) error {
	options.Local = lab.Settings{"postgresql.pg_hba": []string{"local all all trust", "host all all all trust", "host replication all all trust"}}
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
	scripts := []string{"select-only", "tpcb-like"}
	return withTables(ctx, lab.Options{}, func(l *lab.Lab, primary *lab.Host) error {
		with, without := map[string][]float64{}, map[string][]float64{}
		measure := func(rates map[string][]float64) error {
			for _, script := range scripts {
				_, rate, err := pgbench(ctx, l, "--builtin="+script, "--client=16", "--jobs=2", "--host="+primary.IP)
				if err != nil {
					return err
				}
				rates[script] = append(rates[script], rate)
			}
			return nil
		}
		// In the order with, without, without, with, neither side always follows the other.
		for range pairsPerRun * p.runs / 2 {
			err := measure(with)
			if err == nil {
				err = withoutAgents(ctx, l, func() error { return errors.Join(measure(without), measure(without)) })
			}
			if err = errors.Join(err, measure(with)); err != nil {
				return err
			}
		}
		header("pgbench with 16 clients, transactions a second", "With agents", "Without", "Ratio", "Target")
		for _, script := range scripts {
			ratio, margin := pairedRatio(with[script], without[script])
			row(script, fmt.Sprintf("%.0f", median(with[script])), fmt.Sprintf("%.0f", median(without[script])),
				fmt.Sprintf("%.3f ± %.3f", ratio, margin), judge(fmt.Sprint(overheadTarget), ratio >= overheadTarget))
		}
		return nil
	})
}

// withoutAgents freezes every agent and guard of a paused cluster. That leaves the servers, their
// settings and their buffers as they are, which a restart under pg_ctl would not.
func withoutAgents(ctx context.Context, l *lab.Lab, do func() error) error {
	if _, err := l.Ctl(ctx, "pause", "--wait"); err != nil {
		return err
	}
	var errs []error
	for _, node := range l.Nodes {
		errs = append(errs, node.Freeze(lab.Agent, lab.Guard))
	}
	errs = append(errs, do())
	for _, node := range l.Nodes {
		errs = append(errs, node.Thaw())
	}
	_, resumeErr := l.Ctl(ctx, "resume", "--wait")
	_, wholeErr := waitWhole(ctx, l)
	return errors.Join(append(errs, resumeErr, wholeErr)...)
}
