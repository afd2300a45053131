package postgres

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
)

// quietTime is how long the server must be left alone before background work
// begins. The steps of a failover follow each other faster.
const quietTime = 100 * time.Millisecond

// A pendingBasis is all that the pending changes depend on.
type pendingBasis struct {
	run        *run
	config     *config.PostgreSQL
	reloadedAt int64
}

type pendingResult struct {
	basis   pendingBasis
	changes map[string]cluster.Change
}

type pendingCache struct {
	latest     atomic.Pointer[pendingResult]
	refreshing atomic.Bool
}

// pendingChanges costs a query only on the first look at a postmaster. After
// that it returns what is known, and has it refreshed in the background.
func (s *Server) pendingChanges(ctx context.Context, conn *pgx.Conn, r *run, reloadedAt time.Time) map[string]cluster.Change {
	basis := pendingBasis{run: r, config: s.config.Load(), reloadedAt: reloadedAt.UnixMicro()}
	refresh := func(ctx context.Context, conn *pgx.Conn) error {
		changes, err := queryPending(ctx, conn, commandLineSettings(basis.config))
		if err == nil && r.alive() {
			s.pending.latest.Store(&pendingResult{basis, changes})
		}
		return err
	}
	if latest := s.pending.latest.Load(); latest == nil || latest.basis.run != r {
		s.pending.latest.Store(&pendingResult{basis: pendingBasis{run: r}})
		_ = refresh(ctx, conn) // A failure leaves the result stale, to be tried again below.
	}
	latest := s.pending.latest.Load()
	if latest.basis != basis {
		s.whenQuiet(&s.pending.refreshing, "look for parameters that need a restart", func(ctx context.Context) error {
			return s.chores.Do(ctx, func(conn *pgx.Conn) error { return refresh(ctx, conn) })
		})
	}
	return latest.changes
}

// whenQuiet does work in the background once no job has touched the server for
// quietTime, unless busy says that it is being done already.
func (s *Server) whenQuiet(busy *atomic.Bool, what string, work func(context.Context) error) {
	if busy.Swap(true) {
		return
	}
	go func() {
		defer busy.Store(false)
		ctx, cancel := context.WithTimeout(s.life, probePatience)
		defer cancel()
		for quiet := false; !quiet && ctx.Err() == nil; {
			before := s.changes.Load()
			time.Sleep(quietTime)
			quiet = s.changes.Load() == before
		}
		r := s.run.Load()
		if err := work(ctx); err != nil && s.life.Err() == nil && r.alive() && r.info().status != statusStopping {
			s.WarnSparingly("cannot "+what, "error", err.Error())
			time.Sleep(time.Second)
		}
	}()
}

// pg_settings.pending_restart will not do: it stays set when a new line is
// taken out again, and is unset until the first reload. So this gives each
// parameter that needs a restart, its value, and what the files would change
// that to. PostgreSQL itself overrides a value that asks it to choose.
const pendingQuery = `
SELECT s.name, current_setting(s.name),
       CASE WHEN f.error IS NOT NULL AND (s.source <> 'override' OR f.setting IS DISTINCT FROM s.boot_val) THEN f.setting
            WHEN f.name IS NULL AND s.source IN ('configuration file', 'command line')
                 AND s.setting <> coalesce(s.boot_val, '') THEN
                 CASE WHEN s.unit ~ '^\d' AND s.boot_val::int8 > 0
                      THEN replace(pg_size_pretty(s.boot_val::int8 * pg_size_bytes(s.unit)), ' ', '')
                      ELSE coalesce(s.boot_val, '') END END
FROM pg_settings s
LEFT JOIN (SELECT DISTINCT ON (lower(name)) lower(name) AS name, setting, error
           FROM pg_file_settings ORDER BY lower(name), seqno DESC) f ON f.name = lower(s.name)
WHERE s.context = 'postmaster' AND s.name NOT IN ('hot_standby', 'data_directory', 'config_file')`

// queryPending compares the running server with one started on commandLine and the present files.
func queryPending(ctx context.Context, conn *pgx.Conn, commandLine map[string]string) (map[string]cluster.Change, error) {
	var (
		changes   = map[string]cluster.Change{}
		name, old string
		inFiles   *string
	)
	rows, _ := conn.Query(ctx, pendingQuery)
	_, err := pgx.ForEachRow(rows, []any{&name, &old, &inFiles}, func() error {
		wanted, forced := commandLine[name]
		switch {
		case slices.Contains(recoveryParameters, name):
		case forced && strings.ContainsFunc(wanted, func(r rune) bool { return r > unicode.MaxASCII }):
			// PostgreSQL rewrites such a cluster_name, so it would differ for ever.
		case forced && strings.ReplaceAll(wanted, " ", "") != strings.ReplaceAll(old, " ", ""):
			changes[name] = cluster.Change{Old: old, New: wanted}
		case !forced && inFiles != nil:
			changes[name] = cluster.Change{Old: old, New: *inFiles}
		}
		return nil
	})
	if err != nil || len(changes) == 0 {
		return nil, err
	}
	return changes, nil
}
