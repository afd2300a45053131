package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/clock"
)

const (
	// switchoversPerRun makes twenty of the default runs.
	switchoversPerRun = 4
	pooledClients     = "8"
	pooledWaitTarget  = 400 * time.Millisecond
)

// studyPgBouncer switches over under pgbench, through a PgBouncer in front of each route in turn.
func studyPgBouncer(ctx context.Context, p plan) error {
	poolers := []lab.Pooler{6432, 6433}
	return withCluster(ctx, system{name: "pgbaton"}, lab.Options{Local: lab.PoolerSettings(poolers...)}, func(l *lab.Lab) error {
		routes, err := startRoutes(ctx, l)
		if err != nil {
			return err
		}
		setup, cancel := context.WithTimeout(ctx, healTimeout)
		defer cancel()
		for i, r := range routes {
			if err := l.StartPooler(setup, poolers[i], r.addresses[0]); err != nil {
				return err
			}
		}
		if _, err := l.Clients.Run(setup, pgbenchAt(l, poolers[0], "-i", "-I", "dtGvp", "-s", pooledClients)...); err != nil {
			return err
		}
		header("pgbench with "+pooledClients+" clients, through PgBouncer and", "Switchovers", "Transactions", "Failed",
			"Longest transaction, median", "Longest of all", "Target")
		for i, r := range routes {
			var longest []time.Duration
			transactions, failed := 0, 0
			for len(longest) < switchoversPerRun*p.runs {
				run, err := switchUnderPgbench(ctx, l, poolers[i])
				if err != nil {
					return fmt.Errorf("pgbouncer: %w", err)
				}
				longest, transactions, failed = append(longest, run.longest), transactions+run.transactions, failed+run.failed
				log.Printf("pgbouncer, %s, switchover %d: %d failed, longest %s", r.name, len(longest), run.failed, seconds(run.longest))
			}
			worst := slices.Max(longest)
			row(r.name, fmt.Sprint(len(longest)), fmt.Sprint(transactions), fmt.Sprint(failed), seconds(median(longest)), seconds(worst),
				judge(fmt.Sprint("none, and ", pooledWaitTarget.Seconds(), " s"), failed == 0 && worst <= pooledWaitTarget))
		}
		return nil
	})
}

func pgbenchAt(l *lab.Lab, pooler lab.Pooler, args ...string) []string {
	return append([]string{"pgbench", "-h", l.Clients.IP, "-p", fmt.Sprint(pooler)}, args...)
}

// A pooledRun is what pgbench saw of one switchover.
type pooledRun struct {
	transactions, failed int
	longest              time.Duration
}

func switchUnderPgbench(ctx context.Context, l *lab.Lab, pooler lab.Pooler) (run pooledRun, err error) {
	ctx, cancel := context.WithTimeout(ctx, healTimeout)
	defer cancel()
	primary, err := l.WaitWhole(ctx)
	if err != nil {
		return run, err
	}
	var switched time.Time
	switching := make(chan error, 1)
	go func() {
		clock.Sleep(ctx, 700*time.Millisecond)
		err := primary.Switchover(ctx, nil)
		switched = time.Now()
		switching <- err
	}()
	prefix := filepath.Join(l.Home, "transactions")
	output, benchErr := l.Clients.Run(ctx, pgbenchAt(l, pooler, "-n", "-c", pooledClients, "-T", "3", "-l", "--log-prefix", prefix)...)
	ended := time.Now()
	if err := <-switching; err != nil {
		return run, err
	}
	// An error that cannot be retried ends its client, which leaves no line in the log.
	if run.failed = strings.Count(output, " aborted in command"); benchErr != nil && run.failed == 0 {
		return run, benchErr
	}
	if run.failed == 0 && ended.Before(switched) {
		return run, errors.New("pgbench ended before the switchover did; the machine is too busy to measure on")
	}
	return run, run.readLog(l.Clients.Path(prefix))
}

// readLog takes in pgbench's log of transactions, and removes it.
func (r *pooledRun) readLog(prefix string) error {
	paths, err := filepath.Glob(prefix + ".*")
	if err != nil || len(paths) != 1 {
		return errors.Join(err, fmt.Errorf("pgbench left %d logs, not one", len(paths)))
	}
	content, err := os.ReadFile(paths[0])
	for line := range strings.Lines(string(content)) {
		r.transactions++
		if microseconds, err := strconv.Atoi(strings.Fields(line)[2]); err != nil {
			r.failed++ // a word stands in for the time
		} else {
			r.longest = max(r.longest, time.Duration(microseconds)*time.Microsecond)
		}
	}
	return errors.Join(err, os.Remove(paths[0]))
}
