package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// A condition is one way in which a cluster differs from the plain one of the table of faults.
type condition struct {
	name, title string
	options     lab.Options
	load        load
	// large fills the database to -large-mb; otherwise pgbench's tables are the least.
	large bool
}

const (
	roundTrip = 5 * time.Millisecond
	// heavyTarget is the share of Patroni's gap that a switchover of the large database may take.
	heavyTarget = 0.25
)

func allConditions() []condition {
	members := func(n int) condition {
		return condition{name: fmt.Sprint("members-", n), title: fmt.Sprint(n, " members"), options: lab.Options{Nodes: n, SeparateEtcd: true}}
	}
	return []condition{
		{name: "idle", title: "Idle", load: load{idle: true}},
		{name: "saturated", title: "Saturated by 16 pgbench clients", load: load{writers: 16}},
		{name: "connections", title: "500 open connections", load: load{sitters: 500}},
		{name: "heavy", title: "Large, 2 GB of `shared_buffers`, saturated by 500 clients", load: load{writers: 500}, large: true,
			options: lab.Options{Dynamic: lab.Settings{"postgresql.parameters.shared_buffers": "2GB"}}},
		members(2), members(5), members(9),
		{name: "latency", title: fmt.Sprint(roundTrip.Milliseconds(), " ms round trips"), options: lab.Options{RoundTrip: roundTrip}},
		{name: "tls", title: "TLS everywhere", options: lab.Options{TLS: true}},
	}
}

// studyConditions repeats the three commonest faults under each condition. Patroni is timed
// only on the switchover, since its time-outs hide what a condition does to the others.
func studyConditions(ctx context.Context, p plan) error {
	scenarios := scenariosNamed("switchover", "postgres-killed", "host-lost")
	header("Median gap (and worst)", scenarios[0].title, scenarios[1].title, scenarios[2].title, "Bare PostgreSQL's switchover", "Patroni's best switchover", "pgbaton's share of that")
	var errs []error
	for _, c := range p.conditions {
		var ours []*faultSeries
		var bare, theirs []time.Duration
		for _, system := range p.systems {
			if system.isPgbaton() {
				ours, bare = c.measure(ctx, p, system, scenarios)
			} else if all, _ := c.measure(ctx, p, system, scenarios[:1]); len(all[0].runs) > 0 {
				theirs = append(theirs, median(all[0].tally().gaps))
			}
		}
		for _, series := range ours {
			errs = append(errs, series.verdict())
		}
		c.print(ours, bare, theirs)
	}
	return errors.Join(errs...)
}

func (c condition) measure(ctx context.Context, p plan, s system, scenarios []scenario) (all []*faultSeries, bare []time.Duration) {
	for _, scenario := range scenarios {
		scenario.name = c.name + ", " + scenario.name
		all = append(all, &faultSeries{scenario: scenario, system: s, load: c.load})
	}
	all[0].err = withCluster(ctx, s, c.load.settings(c.options), func(l *lab.Lab) (err error) {
		if err := c.prepare(ctx, l, p); err != nil {
			return err
		}
		for _, series := range all {
			for range p.runs {
				if sound, err := series.addRun(ctx, l, p.bound); !sound {
					return err
				}
			}
		}
		if s.isPgbaton() {
			bare, err = bareGaps(ctx, l, c.load, p.runs)
		}
		return err
	})
	return all, bare
}

func (c condition) prepare(ctx context.Context, l *lab.Lab, p plan) error {
	primary, err := waitWhole(ctx, l)
	if err != nil {
		return err
	}
	megabytes := 1
	if c.large {
		megabytes = p.largeMegabytes
	}
	if err := fill(ctx, l, primary, megabytes); err != nil {
		return err
	}
	_, err = primary.SQL(ctx, "CREATE ROLE "+loadUser+" LOGIN IN ROLE pg_read_all_data, pg_write_all_data", "CHECKPOINT")
	return err
}

func medianAndWorst(gaps []time.Duration) string {
	if len(gaps) == 0 {
		return notMeasured
	}
	return fmt.Sprintf("%s (%.3f)", seconds(median(gaps)), slices.Max(gaps).Seconds())
}

func (c condition) print(ours []*faultSeries, bare, theirs []time.Duration) {
	cells := []string{c.title}
	for _, series := range ours {
		cells = append(cells, medianAndWorst(series.tally().gaps))
	}
	cells = append(cells, medianAndWorst(bare))
	if len(theirs) > 0 && len(ours[0].runs) > 0 {
		share := median(ours[0].tally().gaps).Seconds() / slices.Min(theirs).Seconds()
		verdict := fmt.Sprintf("%.2f", share)
		if c.large {
			verdict += "; " + judge(fmt.Sprint(heavyTarget), share <= heavyTarget)
		}
		cells = append(cells, seconds(slices.Min(theirs)), verdict)
	}
	row(cells...)
}
