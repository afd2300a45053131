package postgres

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/lazy"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/procs"
	"github.com/pgbaton/pgbaton/internal/wal"
)

const sendersQuery = `
SELECT coalesce(application_name, ''), coalesce(usename::text, ''), coalesce(host(client_addr), ''),
       coalesce(state, ''), coalesce(sync_state, ''), coalesce(sync_priority, 0),
       coalesce(flush_lsn - '0/0', 0)::int8, coalesce(replay_lsn - '0/0', 0)::int8
FROM pg_stat_replication ORDER BY 1, pid`

// The role is read once, and only a primary evaluates what would fail on a
// standby. A standby that is promoted in mid-query is still called a standby.
// The user's own standby list is none of the rules' business, unless it was overridden.
const statusQuery = `
SELECT standby, pg_conf_load_time(), pg_postmaster_start_time(), current_setting('server_version_num')::int,
       CASE coalesce(current_setting('` + usersListParameter + `', true), '')
            WHEN current_setting('synchronous_standby_names') THEN ''
            WHEN '' THEN current_setting('synchronous_standby_names')
            ELSE 'changed to (' || current_setting('synchronous_standby_names') || ')' END,
       CASE WHEN standby THEN coalesce((SELECT nullif(received_tli, 0) FROM pg_stat_wal_receiver),
                (SELECT greatest(timeline_id, min_recovery_end_timeline) FROM pg_control_checkpoint(), pg_control_recovery()))
            ELSE ('x' || left(pg_walfile_name(pg_current_wal_insert_lsn()), 8))::bit(32)::int END,
       CASE WHEN standby THEN 0 ELSE (pg_current_wal_flush_lsn() - '0/0')::int8 END,
       CASE WHEN standby THEN false
            WHEN pg_current_wal_insert_lsn() <= pg_current_wal_flush_lsn() THEN false
            ELSE EXISTS (SELECT FROM pg_stat_get_activity(NULL) WHERE wait_event_type IN ('IO', 'LWLock')
                AND lower(wait_event) IN ('walwrite', 'walsync', 'walinitwrite', 'walinitsync')) END,
       CASE WHEN standby THEN coalesce(pg_last_wal_receive_lsn() - '0/0', 0)::int8 ELSE 0 END,
       CASE WHEN standby THEN coalesce(pg_last_wal_replay_lsn() - '0/0', 0)::int8 ELSE 0 END,
       CASE WHEN standby THEN pg_last_xact_replay_timestamp() END,
       standby AND current_setting('primary_conninfo') <> '',
       standby AND EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming'),
       CASE WHEN standby THEN coalesce((SELECT ARRAY[coalesce(wait_event_type, ''), coalesce(wait_event, '')]
                FROM pg_stat_get_activity(NULL) WHERE backend_type = 'startup'), '{"",""}') ELSE '{"",""}' END
FROM (SELECT pg_is_in_recovery() AS standby OFFSET 0) AS role`

// queryStatus takes one round trip, once the driver has prepared the statements.
func queryStatus(ctx context.Context, conn *pgx.Conn) (o pgstate.Observation, reloadedAt time.Time, err error) {
	var (
		standby    bool
		replayedAt *time.Time
		wait       [2]string
		batch      pgx.Batch
	)
	batch.Queue(sendersQuery).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			var s pgstate.Sender
			if err := rows.Scan(&s.Name, &s.User, &s.ClientAddr, &s.State, &s.SyncState, &s.SyncPriority, &s.Flushed, &s.Replayed); err != nil {
				return err
			}
			o.Senders = append(o.Senders, s)
		}
		return rows.Err()
	})
	batch.Queue(statusQuery).QueryRow(func(row pgx.Row) error {
		return row.Scan(&standby, &reloadedAt, &o.StartedAt, &o.Version, &o.StandbyList, &o.Timeline, &o.Flushed, &o.AwaitingFlush,
			&o.Received, &o.Replayed, &replayedAt, &o.Upstream, &o.Streaming, &wait)
	})
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		return pgstate.Observation{}, reloadedAt, err
	}
	o.State = pgstate.Primary
	if standby {
		o.State = pgstate.Standby
		o.Received = max(o.Received, o.Replayed)
		o.Replay = ReplayState(wait[0], wait[1])
	}
	if replayedAt != nil {
		o.ReplayedAt = *replayedAt
	}
	return o, reloadedAt, nil
}

// ReplayState interprets the wait event of the startup process.
func ReplayState(waitType, waitEvent string) pgstate.Replay {
	switch waitEvent {
	case "RecoveryRetrieveRetryInterval", "RecoveryWalStream":
		return pgstate.Starved
	case "RecoveryPause":
		return pgstate.Paused
	case "RecoveryApplyDelay", "RecoveryConflictSnapshot", "RecoveryConflictTablespace":
		return pgstate.Held
	}
	if waitType == "Lock" || waitType == "BufferPin" {
		return pgstate.Held
	}
	return pgstate.Working
}

var segmentInTitle = lazy.Regexp(`(?:recovering|waiting for) ([0-9A-F]{8})([0-9A-F]{8})([0-9A-F]{8})`)

// observeStartup reads the progress of a server that cannot be asked yet.
func (s *Server) observeStartup(r *run) pgstate.Observation {
	o := pgstate.Observation{State: pgstate.Starting}
	_, title, sleeping, err := procs.Startup(r.pid)
	if err != nil {
		return o
	}
	if sleeping {
		o.Replay = pgstate.Starved
	}
	if match := segmentInTitle().FindStringSubmatch(title); match != nil {
		var fields [3]uint64
		for i := range fields {
			fields[i], _ = strconv.ParseUint(match[i+1], 16, 32) // The pattern admits only hex.
		}
		o.Timeline = wal.Timeline(fields[0])
		o.Replayed = wal.LSN(fields[1]<<32 + fields[2]*s.dir.SegmentSize())
		o.Received = o.Replayed
	}
	return o
}
