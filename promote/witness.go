package promote

import (
	"context"
	"errors"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A witness is a connection made after the standby was told to detach. It
// inherited its settings from the postmaster, which forks nothing in mid-reload,
// so it proves that the startup process has been signalled too.
type witness struct {
	conn        *pgx.Conn
	replication bool
}

func callWitness(ctx context.Context, server *postgres.Server) (w witness, err error) {
	err = postgres.Poll(ctx, func() (bool, error) {
		conn, err := server.ConnectReplication(ctx)
		w = witness{conn: conn, replication: err == nil}
		if err != nil {
			// Every WAL sender may be taken.
			w.conn, err = server.Connect(ctx)
		}
		if errors.Is(err, postgres.ErrStarting) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		row, err := pgbin.Row(ctx, w.conn, `SELECT current_setting('primary_conninfo') = '' AND current_setting('restore_command') = ''`, 1)
		detached := err == nil && string(row[0]) == "t"
		if !detached {
			postgres.Disconnect(w.conn)
		}
		return detached, err
	})
	return w, err
}

// replayTimeline returns the timeline of the last record replayed.
func (w witness) replayTimeline(ctx context.Context) (wal.Timeline, error) {
	if !w.replication {
		return w.timelineFromControl(ctx)
	}
	system, err := pgbin.Row(ctx, w.conn, `IDENTIFY_SYSTEM`, 2)
	if err != nil {
		return 0, err
	}
	timeline, err := strconv.ParseUint(string(system[1]), 10, 32)
	return wal.Timeline(timeline), err
}

// timelineFromControl is the slow way. pg_control lags replay, but a
// restartpoint with nothing to do moves the minimum recovery point up to it.
func (w witness) timelineFromControl(ctx context.Context) (timeline wal.Timeline, err error) {
	err = postgres.Poll(ctx, func() (current bool, err error) {
		err = w.conn.QueryRow(ctx, `
			SELECT min_recovery_end_timeline, min_recovery_end_lsn >= pg_last_wal_replay_lsn()
			FROM pg_control_recovery()`).Scan(&timeline, &current)
		if err == nil && !current {
			_, err = w.conn.Exec(ctx, `CHECKPOINT`)
		}
		return current, err
	})
	return timeline, err
}
