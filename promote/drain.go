package promote

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/procs"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// restorePatience is how long a restore_command that cannot be interrupted may
// run before the server is restarted without it.
const restorePatience = 2 * time.Second

var (
	errNotStandby   = errors.New("the server is not a standby")
	errStuckRestore = errors.New("restore_command does not end")
	errOutgrown     = errors.New("the WAL needs higher limits, such as max_connections")
)

// Drain applies a Setup with no upstream to a standby, and returns once that
// receives nothing and has replayed all that it holds. End is then final.
func Drain(ctx context.Context, server *postgres.Server, setup pgstate.Setup) (pgstate.Data, error) {
	if setup.Upstream.ConnURL != "" {
		return pgstate.Data{}, errUpstream
	}
	defer server.Changed()
	data, err := drain(ctx, server, setup)
	if errors.Is(err, errStuckRestore) || errors.Is(err, errOutgrown) {
		server.Log().Warn("restarting PostgreSQL to finish its replay", "reason", err)
		if err = server.Stop(ctx, 0); err == nil {
			err = server.Start(ctx, setup, false)
		}
		if err == nil {
			data, err = drain(ctx, server, setup)
		}
	}
	if err != nil {
		return pgstate.Data{}, fmt.Errorf("drain: %w", err)
	}
	return data, nil
}

func drain(ctx context.Context, server *postgres.Server, setup pgstate.Setup) (pgstate.Data, error) {
	if err := server.Configure(ctx, setup); err != nil {
		return pgstate.Data{}, err
	}
	// A vote must not outlive the setting that it rests on.
	synced := make(chan error, 1)
	go func() { synced <- server.SyncSetup() }()
	w, err := callWitness(ctx, server)
	if err != nil {
		return pgstate.Data{}, err
	}
	defer postgres.Disconnect(w.conn)

	d := drainer{server: server, witness: w}
	if err := server.Admin().Do(ctx, func(conn *pgx.Conn) error {
		return postgres.Poll(ctx, func() (bool, error) { return d.step(ctx, conn) })
	}); err != nil {
		return pgstate.Data{}, err
	}
	data, err := server.Dir().Describe(ctx)
	if err != nil {
		return pgstate.Data{}, err
	}
	data.End, data.Applied, data.Clean = d.end, d.end, false
	data.Torn, err = server.Dir().Torn(ctx, d.end)
	return data, errors.Join(err, <-synced)
}

type drainer struct {
	server  *postgres.Server
	witness witness
	// stuckSince is when a restore_command was first found uninterruptible.
	stuckSince time.Time
	end        wal.Position
}

// recovery is one look at the processes that feed and replay WAL.
type recovery struct {
	standby, paused   bool
	startup, receiver int
	// slotSync are the processes that synchronise slots.
	slotSync            []int
	waitType, waitEvent string
}

const recoveryQuery = `
SELECT pg_is_in_recovery(), pg_is_in_recovery() AND pg_is_wal_replay_paused(),
       coalesce(max(pid) FILTER (WHERE backend_type = 'startup'), 0),
       coalesce(max(pid) FILTER (WHERE backend_type = 'walreceiver'), 0),
       coalesce(max(wait_event_type) FILTER (WHERE backend_type = 'startup'), ''),
       coalesce(max(wait_event) FILTER (WHERE backend_type = 'startup'), ''),
       array_agg(pid) FILTER (WHERE backend_type = 'slotsync worker' OR state = 'active' AND query = '` + postgres.SyncSlotsQuery + `')
FROM pg_stat_get_activity(NULL)`

// The startup process does not reload while it waits for a session, so the
// zero delays of a detached standby cannot end that wait. PostgreSQL does not
// say who holds a snapshot, pin or temporary file in its way, so all who might go.
// pg_blocking_pids does not know the startup process.
const endBlockersQuery = `
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE pid <> pg_backend_pid() AND application_name <> '` + postgres.ApplicationName + `' AND datid IS NOT NULL
  AND CASE WHEN $2 = 'Lock' THEN pid IN (SELECT held.pid FROM pg_locks held JOIN pg_locks wanted USING (database, relation)
                WHERE wanted.pid = $1 AND NOT wanted.granted)
           WHEN $3 = 'RecoveryConflictSnapshot' THEN backend_xmin IS NOT NULL
           ELSE state <> 'idle' END`

// step removes whatever is in replay's way, and says whether replay is over.
func (d *drainer) step(ctx context.Context, conn *pgx.Conn) (bool, error) {
	var r recovery
	err := conn.QueryRow(ctx, recoveryQuery).Scan(&r.standby, &r.paused, &r.startup, &r.receiver, &r.waitType, &r.waitEvent, &r.slotSync)
	if err != nil {
		return false, err
	}
	if r.receiver != 0 {
		// It would go on acknowledging commits for as long as replay is held up.
		postgres.Signal(r.receiver, syscall.SIGTERM)
	}
	for _, pid := range r.slotSync {
		// A promotion waits for it, and it may be waiting for a primary whose host is gone.
		postgres.Signal(pid, syscall.SIGTERM)
	}
	switch {
	case !r.standby:
		err = errNotStandby
	case r.paused:
		err = d.resume(ctx, conn)
	case r.waitEvent == "RestoreCommand", r.waitEvent == "" && r.startup != 0 && procs.HasChildren(r.startup):
		// PostgreSQL 14 has no wait event for it.
		err = d.interruptRestore(ctx, r.startup)
	case postgres.ReplayState(r.waitType, r.waitEvent) == pgstate.Held && r.waitEvent != "RecoveryApplyDelay":
		_, err = conn.Exec(ctx, endBlockersQuery, r.startup, r.waitType, r.waitEvent)
		postgres.Signal(r.startup, syscall.SIGHUP) // Cuts short its back-off.
	case r.waitEvent == "RecoveryRetrieveRetryInterval" && r.receiver == 0:
		return d.atEnd(ctx, conn, r.startup)
	}
	return false, err
}

// resume ends a pause, unless that would make the server shut down.
func (d *drainer) resume(ctx context.Context, conn *pgx.Conn) error {
	if outgrown, err := d.server.Outgrown(ctx, conn); err != nil {
		return err
	} else if outgrown {
		return errOutgrown
	}
	_, err := conn.Exec(ctx, `SELECT pg_wal_replay_resume()`)
	return err
}

func (d *drainer) interruptRestore(ctx context.Context, startup int) error {
	interrupted, err := d.server.InterruptRestore(ctx, startup)
	switch {
	case err != nil || interrupted:
		return err
	case d.stuckSince.IsZero():
		d.stuckSince = time.Now()
	case time.Since(d.stuckSince) > restorePatience:
		return errStuckRestore
	}
	return nil
}

// atEnd is called once nothing more can arrive. The startup process may still
// have gone to sleep with WAL that its receiver flushed on the way out.
func (d *drainer) atEnd(ctx context.Context, conn *pgx.Conn, startup int) (bool, error) {
	const positions = `SELECT coalesce(pg_last_wal_receive_lsn() - '0/0', 0)::int8, (pg_last_wal_replay_lsn() - '0/0')::int8`
	var received, replayed, replayedAfter wal.LSN
	if err := conn.QueryRow(ctx, positions).Scan(&received, &replayed); err != nil {
		return false, err
	}
	timeline, err := d.witness.replayTimeline(ctx)
	if err != nil {
		return false, err
	}
	// The timeline belongs to the position only if replay stood still.
	if err := conn.QueryRow(ctx, positions).Scan(&received, &replayedAfter); err != nil || replayedAfter != replayed {
		return false, err
	}
	d.end = wal.Position{Timeline: timeline, LSN: replayed}
	if received == replayed {
		return true, nil
	}
	// After a restart or a timeline switch the receive position understates.
	postgres.Signal(startup, syscall.SIGHUP)
	more, err := d.server.Dir().HasRecordAt(ctx, d.end)
	return !more, err
}
