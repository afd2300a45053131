package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

const (
	slotDatabases, slotsPerDatabase = 10, 10
	// slotsTarget is the most that the slots may add to a median gap.
	slotsTarget = 100 * time.Millisecond
)

// A slotCluster is one side of the comparison. The sides differ only in their slots.
type slotCluster struct {
	*lab.Lab
	perDatabase int
}

// studySlots has two clusters take turns, so that a drift in the machine's speed touches both alike.
func studySlots(ctx context.Context, p plan) error {
	pgbaton := system{name: "pgbaton"}
	options := lab.Options{Dynamic: lab.Settings{
		// At the default, where a lost host falls between two heartbeats varies its gap by more than the target.
		"failover_timeout":                            0.5,
		"postgresql.parameters.wal_level":             "logical",
		"postgresql.parameters.max_replication_slots": slotDatabases*slotsPerDatabase + 10,
	}}
	var pairs [][2]*faultSeries
	for _, s := range scenariosNamed("switchover", "postgres-killed", "host-lost-quick") {
		pairs = append(pairs, [2]*faultSeries{{scenario: s, system: pgbaton}, {scenario: s, system: pgbaton}})
	}
	err := withCluster(ctx, pgbaton, options, func(bare *lab.Lab) error {
		return withCluster(ctx, pgbaton, options, func(slotted *lab.Lab) error {
			return takeTurns(ctx, p, [2]slotCluster{{bare, 0}, {slotted, slotsPerDatabase}}, pairs)
		})
	})
	header("Fault", "Median gap, no slots", fmt.Sprintf("With %d slots in %d databases", slotDatabases*slotsPerDatabase, slotDatabases),
		"Added", "Worst, with slots", "Runs", "Target")
	for _, pair := range pairs {
		broken := errors.Join(pair[0].verdict(), pair[1].verdict())
		err = errors.Join(err, broken)
		bare, slotted := pair[0].tally().gaps, pair[1].tally().gaps
		if len(slotted) == 0 {
			row(pair[0].scenario.title, notMeasured, "", "", "", "0", "")
			continue
		}
		added := median(slotted) - median(bare)
		row(pair[0].scenario.title, seconds(median(bare)), seconds(median(slotted)), seconds(added), seconds(slices.Max(slotted)),
			fmt.Sprint(len(slotted)), judge(fmt.Sprint(slotsTarget.Seconds(), " s more"), added <= slotsTarget && broken == nil))
	}
	return err
}

func takeTurns(ctx context.Context, p plan, sides [2]slotCluster, pairs [][2]*faultSeries) error {
	for _, side := range sides {
		if err := side.create(ctx); err != nil {
			return err
		}
	}
	for _, side := range sides {
		if err := side.settle(ctx); err != nil {
			return err
		}
	}
	for _, pair := range pairs {
		for range p.runs {
			for i, side := range sides {
				if _, err := pair[i].addRun(ctx, side.Lab, p.bound); err != nil {
					return err
				}
				if err := side.settle(ctx); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func slotDatabase(n int) string { return fmt.Sprint("db", n) }

func (c slotCluster) create(ctx context.Context) error {
	primary, err := waitWhole(ctx, c.Lab)
	if err != nil {
		return err
	}
	for n := range slotDatabases {
		if _, err := primary.SQL(ctx, "CREATE DATABASE "+slotDatabase(n)); err != nil {
			return err
		}
	}
	if _, err := primary.SQL(ctx, "CHECKPOINT"); err != nil {
		return err
	}
	return inEachDatabase(ctx, primary, fmt.Sprintf(
		"SELECT pg_create_logical_replication_slot(current_database() || '_' || n, 'pgoutput') FROM generate_series(1, %d) n", c.perDatabase))
}

// settle has the consumers catch up, and waits until every slot is ready on every node. So it fails if one was lost.
func (c slotCluster) settle(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, healTimeout)
	defer cancel()
	primary, err := waitWhole(ctx, c.Lab)
	if err != nil {
		return err
	}
	err = lab.Until(ctx, func() error { // the agent may be using a slot
		return inEachDatabase(ctx, primary, `SELECT pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn())
			FROM pg_replication_slots WHERE database = current_database()`)
	})
	if err != nil {
		return err
	}
	return lab.Until(ctx, func() error { return primary.SlotsReady(ctx, slotDatabases*c.perDatabase, c.Others(primary)...) })
}

func inEachDatabase(ctx context.Context, primary *lab.Host, statement string) error {
	for n := range slotDatabases {
		if _, err := primary.SQLIn(ctx, slotDatabase(n), statement); err != nil {
			return err
		}
	}
	return nil
}
