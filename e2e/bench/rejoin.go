package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/clock"
)

const rejoinTarget = 700 * time.Millisecond

// studyRejoin times a crashed primary's return to a small database.
func studyRejoin(ctx context.Context, p plan) error {
	header("Crashed primary, from its agent's start to streaming", "Median", "Worst", "Target")
	for _, s := range p.systems {
		times, err := timeRejoins(ctx, s, p.runs)
		switch {
		case err != nil && s.isPgbaton():
			return err
		case err != nil:
			row(s.name, notMeasured, "", "")
		case s.isPgbaton():
			row(s.name, seconds(median(times)), seconds(slices.Max(times)), judge(fmt.Sprint(rejoinTarget.Seconds(), " s"), median(times) <= rejoinTarget))
		default:
			row(s.name, seconds(median(times)), seconds(slices.Max(times)), "")
		}
	}
	return nil
}

func timeRejoins(ctx context.Context, s system, runs int) (times []time.Duration, err error) {
	err = withCluster(ctx, s, lab.Options{}, func(l *lab.Lab) error {
		for range runs {
			old, primary, err := crashDiverged(ctx, l)
			if err != nil {
				return err
			}
			took, err := timeAgent(ctx, l, old, primary, "rewinding", s)
			if err != nil {
				return err
			}
			log.Printf("%s, rejoin: %s", s.name, seconds(took))
			times = append(times, took)
		}
		return nil
	})
	return times, err
}

// crashDiverged leaves the primary dead, with WAL that no other node has, and
// its successor checkpointed.
func crashDiverged(ctx context.Context, l *lab.Lab) (old, primary *lab.Host, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*healTimeout)
	defer cancel()
	if old, err = waitWhole(ctx, l); err != nil {
		return nil, nil, err
	}
	// The checkpoint keeps crash recovery from redoing earlier runs' work.
	if _, err := old.SQL(ctx, "CHECKPOINT"); err != nil {
		return nil, nil, err
	}
	if err := old.CrashDiverged(ctx); err != nil {
		return nil, nil, err
	}
	if primary, err = waitWhole(ctx, l, old); err != nil {
		return nil, nil, err
	}
	_, err = primary.SQL(ctx, "CHECKPOINT")
	clock.Sleep(ctx, 2*time.Second)
	return old, primary, err
}

// timeAgent returns the time from an agent's start until its node streams.
// pgbaton's log must show that it got there by the expected means.
func timeAgent(ctx context.Context, l *lab.Lab, node, primary *lab.Host, means string, s system) (time.Duration, error) {
	start := time.Now()
	took, err := timeToStream(ctx, primary, node.Name, node.StartAgent)
	if err != nil {
		return 0, err
	}
	if _, err := waitWhole(ctx, l); err != nil {
		return 0, err
	}
	lines := l.Log.Lines().Since(start).Of(node).Decisions()
	if s.isPgbaton() && (len(lines.With(means)) == 0 || means != "cloning" && len(lines.With("cloning")) > 0) {
		return 0, fmt.Errorf("%s came back, but not by %s", node, means)
	}
	return took, node.Expect(ctx, lab.DivergedTables, "0")
}

// timeToStream times begin, and the wait until the primary streams to a standby.
func timeToStream(ctx context.Context, primary *lab.Host, standby string, begin func() error) (took time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*healTimeout)
	defer cancel()
	conn, err := primary.Connect(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, conn.Close(ctx)) }()
	start := time.Now()
	if err := begin(); err != nil {
		return 0, err
	}
	for {
		streams, err := isStreaming(ctx, conn, standby, start)
		if err != nil {
			return 0, fmt.Errorf("waiting for %s to stream: %w", standby, err)
		}
		if streams {
			return time.Since(start), nil
		}
		clock.Sleep(ctx, 10*time.Millisecond)
	}
}

func isStreaming(ctx context.Context, primary *pgconn.PgConn, standby string, since time.Time) (bool, error) {
	// A base backup's WAL stream has no replay position.
	const query = `SELECT FROM pg_stat_replication
		WHERE application_name = $1 AND backend_start > $2 AND state = 'streaming' AND replay_lsn IS NOT NULL`
	result := primary.ExecParams(ctx, query, [][]byte{[]byte(standby), []byte(since.Format(time.RFC3339Nano))}, nil, nil, nil).Read()
	return result.CommandTag.RowsAffected() > 0, result.Err
}
