package subscriptions

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/internal/postgres"
)

// pg_subscription is shared by all databases. A commit of a prepared transaction
// has no ID of its own, and a parallel worker no position, so a wait is known by both.
const lookQuery = `
SELECT s.oid, s.subname, d.datname, s.subsynccommit, d.datallowconn,
       EXISTS (SELECT FROM pg_stat_get_subscription(NULL) w WHERE w.subid = s.oid),
       ARRAY(SELECT concat_ws(' ', w.pid, a.backend_xid, w.received_lsn)
             FROM pg_stat_get_subscription(NULL) w, pg_stat_get_activity(w.pid) a
             WHERE w.subid = s.oid AND a.wait_event = 'SyncRep')
FROM pg_subscription s JOIN pg_database d ON d.oid = s.subdbid
ORDER BY d.datname, s.subname`

// impatient transactions never queue for long. Others would queue behind them:
// for the lock, or for the session that the look shares with the slots.
var impatient = pgx.TxOptions{BeginQuery: `BEGIN; ` + impatience}

const impatience = `SET LOCAL lock_timeout = '100ms'`

func look(ctx context.Context, server *postgres.Server) (found []Subscription, err error) {
	err = server.Chores().Do(ctx, func(conn *pgx.Conn) error {
		// Most clusters have none, which one round trip can tell.
		if some, err := conn.Exec(ctx, impatience+`; SELECT FROM pg_subscription LIMIT 1`); err != nil || some.RowsAffected() == 0 {
			return err
		}
		return pgx.BeginTxFunc(ctx, conn, impatient, func(tx pgx.Tx) error {
			rows, _ := tx.Query(ctx, lookQuery)
			found, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Subscription])
			return err
		})
	})
	return found, err
}

// makeWait commits without waiting for the standbys itself: the workers see
// the change only once the commit has ended.
func makeWait(ctx context.Context, conn *pgx.Conn, oid uint32) error {
	return pgx.BeginTxFunc(ctx, conn, impatient, func(tx pgx.Tx) error {
		_, err := alter(ctx, tx, oid)
		return err
	})
}

// holdWorkers returns when the standbys have everything that was committed before it.
// It calls held as that wait begins.
//
// A worker starts by locking its subscription. ALTER SUBSCRIPTION takes that lock
// exclusively, and a synchronous commit keeps its locks while it waits.
func holdWorkers(ctx context.Context, conn *pgx.Conn, oid uint32, stop bool, held func()) error {
	// A cancelled commit would stop waiting. This one outlasts even the agent.
	ctx = context.WithoutCancel(ctx)
	return pgx.BeginTxFunc(ctx, conn, impatient, func(tx pgx.Tx) error {
		level, err := alter(ctx, tx, oid)
		if err != nil {
			return err
		}
		if stop {
			if _, err := tx.Exec(ctx, `SELECT pg_terminate_backend(pid) FROM pg_stat_subscription WHERE subid = $1`, oid); err != nil {
				return err
			}
		}
		// A hold that waited for less than the worker does would be taken again at every look.
		if _, err = tx.Exec(ctx, `SELECT set_config('synchronous_commit', $1, true)`, level); err == nil {
			held()
		}
		return err
	})
}

// alter sets synchronous_commit to on, or again to remote_apply, and returns which.
// The server spells the name, in the encoding of the subscription's own database.
func alter(ctx context.Context, tx pgx.Tx, oid uint32) (level string, err error) {
	var statement string
	if err := tx.QueryRow(ctx, `
		SELECT level, format('ALTER SUBSCRIPTION %I SET (synchronous_commit = %L)', subname, level)
		FROM pg_subscription, LATERAL (SELECT CASE WHEN subsynccommit ILIKE 'remote_apply' THEN 'remote_apply' ELSE 'on' END) l(level)
		WHERE oid = $1`, oid).Scan(&level, &statement); err != nil {
		return "", err
	}
	_, err = tx.Exec(ctx, statement)
	return level, err
}

const lockNotAvailable = "55P03"

var errLocked = errors.New("another session has it locked; end that session's transaction")

// cause leaves out the driver's account of the connection, since the status is public.
func cause(err error) error {
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	switch {
	case !refused:
		return err
	case refusal.Code == lockNotAvailable:
		return errLocked
	}
	return errors.New(refusal.Message)
}
