package slots

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

const nodeQuery = `
SELECT pg_is_in_recovery(),
       (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0')::int8,
       (redo_lsn - '0/0')::int8,
       pg_size_bytes(current_setting('wal_segment_size')), pg_size_bytes(current_setting('wal_keep_size')),
       current_setting('server_version_num')::int, current_setting('max_replication_slots')::int, current_setting('wal_level') = 'logical',
       current_setting('hot_standby_feedback')::bool, coalesce(current_setting('sync_replication_slots', true)::bool, false),
       coalesce((SELECT pid FROM pg_stat_get_wal_receiver()), 0),
       CASE WHEN pg_is_in_recovery() AND current_setting('sync_replication_slots', true)::bool
           THEN coalesce((SELECT max(pid) FROM pg_stat_get_activity(NULL) WHERE backend_type = 'slotsync worker'), 0) ELSE 0 END
FROM pg_control_checkpoint()`

const slotsQuery = `
SELECT slot_name::text, slot_type <> 'physical' OR temporary, coalesce(active_pid, 0),
       active AND EXISTS (SELECT FROM pg_stat_replication WHERE pid = active_pid AND state <> 'backup'
           AND coalesce(reply_time, backend_start) < now() - interval '30 seconds'),
       coalesce(wal_status = 'lost', false), coalesce(restart_lsn - '0/0', 0)::int8,
       xmin IS NOT NULL OR catalog_xmin IS NOT NULL, coalesce(greatest(age(xmin), age(catalog_xmin)), 0),
       CASE WHEN temporary THEN '' ELSE slot_type END, coalesce(database::text, ''), coalesce(plugin::text, ''),
       coalesce(confirmed_flush_lsn - '0/0', 0)::int8, coalesce(catalog_xmin::text::int8, 0),
       to_jsonb(s) @> '{"failover": true}', to_jsonb(s) @> '{"synced": true}', two_phase,
       request IS NOT NULL, coalesce(` + requestedAt + `, 0)` + slotsWithRequests

// requestedAt is from where a slot's WAL sender was asked to send. It is null for any other command, such as our own ALTER_REPLICATION_SLOT.
const requestedAt = `(substring(request FROM '(?i) LOGICAL\s+([0-9A-F]{1,8}/[0-9A-F]{1,8})')::pg_lsn - '0/0')::int8`

// OFFSET keeps the planner from reading every backend's activity for a slot that is idle.
const slotsWithRequests = `
FROM pg_replication_slots s LEFT JOIN LATERAL (SELECT query AS request FROM pg_stat_get_activity(active_pid)
    WHERE active AND slot_type = 'logical' AND backend_type = 'walsender' OFFSET 0) sender ON true`

func read(ctx context.Context, conn *pgx.Conn) (node, error) {
	n := node{slots: map[string]slot{}}
	var batch pgx.Batch
	batch.Queue(nodeQuery).QueryRow(func(row pgx.Row) error {
		return row.Scan(&n.standby, &n.end, &n.redo, &n.segmentSize, &n.keepSize,
			&n.version, &n.maxSlots, &n.logical, &n.feedback, &n.syncing, &n.receiver, &n.syncWorker)
	})
	batch.Queue(slotsQuery).Query(func(rows pgx.Rows) error { return scanSlots(rows, n.slots) })
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		return node{}, fmt.Errorf("read replication slots: %w", err)
	}
	return n, nil
}

func scanSlots(rows pgx.Rows, into map[string]slot) error {
	var name string
	var s slot
	_, err := pgx.ForEachRow(rows, []any{
		&name, &s.foreign, &s.holder, &s.stalled, &s.lost, &s.restart, &s.hasXmin, &s.xminAge,
		&s.kind.Type, &s.kind.Database, &s.kind.Plugin, &s.confirmed, &s.catalogXmin, &s.failover, &s.synced,
		&s.twoPhase, &s.streams, &s.resumedAt,
	}, func() error {
		into[name] = s
		return nil
	})
	return err
}

// apply carries out a step, and notes in n which slots exist after it.
func apply(ctx context.Context, conn *pgx.Conn, n node, s step) (err error) {
	switch s.verb {
	case create:
		if _, err = conn.Exec(ctx, `SELECT pg_create_physical_replication_slot($1, true)`, s.slot); err == nil {
			n.slots[s.slot] = slot{}
		}
	case remove:
		if _, err = conn.Exec(ctx, `SELECT pg_drop_replication_slot($1)`, s.slot); err == nil {
			delete(n.slots, s.slot)
		}
	case advance:
		_, err = conn.Exec(ctx, `SELECT pg_replication_slot_advance($1, $2::text::pg_lsn)`, s.slot, s.to.String())
	case terminate:
		_, err = conn.Exec(ctx, `SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1`, s.slot)
	}
	return err
}
