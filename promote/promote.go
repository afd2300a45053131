// Package promote takes a standby through the steps of a failover: it drains
// it, promotes it and checkpoints it.
//
// It does not choose the standby, and never touches etcd.
package promote

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres"
)

var errUpstream = errors.New("the setup names an upstream, and must not")

// Promote applies a Setup to a drained standby and makes it a primary. A
// promotion that failed or was cancelled may still happen.
func Promote(ctx context.Context, server *postgres.Server, setup pgstate.Setup) (pgstate.Data, error) {
	if setup.Upstream.ConnURL != "" {
		return pgstate.Data{}, errUpstream
	}
	defer server.Changed()
	if err := errors.Join(server.SkipArchivedTimelines(ctx), enforceStandbyList(ctx, server, setup)); err != nil {
		return pgstate.Data{}, fmt.Errorf("prepare for promotion: %w", err)
	}
	err := server.Admin().Do(ctx, func(conn *pgx.Conn) error {
		// Left to wait, pg_promote would poll only ten times a second.
		if _, err := conn.Exec(ctx, `SELECT pg_promote(wait => false) WHERE pg_is_in_recovery()`); err != nil {
			return err
		}
		return postgres.Poll(ctx, func() (primary bool, err error) {
			err = conn.QueryRow(ctx, `SELECT NOT pg_is_in_recovery()`).Scan(&primary)
			return primary, err
		})
	})
	if err != nil {
		return pgstate.Data{}, fmt.Errorf("promote: %w", err)
	}
	return server.Dir().Describe(ctx)
}

// enforceStandbyList makes sure that the very first commit waits for standbys.
func enforceStandbyList(ctx context.Context, server *postgres.Server, setup pgstate.Setup) error {
	var before string
	if err := server.Admin().Do(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT current_setting('synchronous_standby_names')`).Scan(&before)
	}); err != nil {
		return err
	}
	if err := server.Configure(ctx, setup); err != nil || before != "" || setup.StandbyList == "" {
		return err
	}
	// A list that was empty counts only once the checkpointer has reloaded. A
	// new connection is accepted only after the postmaster has signalled it.
	conn, err := server.Connect(ctx)
	if err != nil {
		return err
	}
	defer postgres.Disconnect(conn)
	_, err = conn.Exec(ctx, `CHECKPOINT`)
	return err
}

// Checkpoint forces checkpoints on a primary until pg_control shows the timeline
// being written. Before that, pg_rewind can wrongly find nothing to do.
func Checkpoint(ctx context.Context, server *postgres.Server) error {
	conn, err := server.Connect(ctx)
	if err != nil {
		return fmt.Errorf("checkpoint: %w", err)
	}
	defer postgres.Disconnect(conn)
	return postgres.Poll(ctx, func() (current bool, err error) {
		if _, err := conn.Exec(ctx, `CHECKPOINT`); err != nil {
			return false, fmt.Errorf("checkpoint: %w", err)
		}
		err = conn.QueryRow(ctx, `
			SELECT timeline_id = ('x' || left(pg_walfile_name(pg_current_wal_insert_lsn()), 8))::bit(32)::int
			FROM pg_control_checkpoint()`).Scan(&current)
		return current, err
	})
}

// LeaveGap has a new primary's next commit lie well past the start of its timeline.
// A logical consumer skips all that precedes the position which it had reached on the old one.
func LeaveGap(ctx context.Context, server *postgres.Server, bytes uint64) error {
	return server.Admin().Do(ctx, func(conn *pgx.Conn) error {
		// A message of a transaction that is rolled back reaches no consumer.
		tx, err := conn.BeginTx(ctx, pgx.TxOptions{AccessMode: pgx.ReadWrite})
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `SELECT pg_logical_emit_message(true, 'pgbaton', repeat(repeat(' ', 1024), $1 / 1024))`, bytes)
		return errors.Join(err, tx.Rollback(ctx))
	})
}

// BeginSegment switches a primary's WAL segment, unless little is in it or the padding would take long to stream.
func BeginSegment(ctx context.Context, server *postgres.Server) error {
	return server.Chores().Do(ctx, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, `SELECT pg_switch_wal() FROM pg_walfile_name_offset(pg_current_wal_insert_lsn())
			WHERE file_offset > pg_size_bytes('2MB') AND pg_size_bytes(current_setting('wal_segment_size')) - file_offset < pg_size_bytes('16MB')`)
		return err
	})
}
