package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/lazy"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/procs"
)

const (
	// reloadPatience is how long a reload may take before we look for errors.
	reloadPatience = 50 * time.Millisecond
	// senderPatience is how long a WAL sender may keep to an old standby list.
	senderPatience = 500 * time.Millisecond
)

// Configure applies a Setup to the running server and waits until it is in
// force. A server that is still starting is only told.
func (s *Server) Configure(ctx context.Context, setup pgstate.Setup) (err error) {
	s.Changed()
	defer s.Changed()
	write := s.supersede()
	c, awaited, err := s.configForNow(ctx, setup, false)
	if err != nil {
		return err
	}
	if awaited != nil {
		defer func(setup pgstate.Setup) {
			if err == nil {
				go s.catchUp(write, setup, c, awaited)
			}
		}(setup)
	}
	revision, err := s.writeFiles(c, setup)
	if err != nil {
		return err
	}
	s.setup.Store(new(setup))
	if !s.backedUp.Load() {
		s.backUpFiles(c)
	}
	setup.StandbyList = standbyList(c, setup)
	if err := s.Reload(ctx); err != nil {
		return err
	}
	err = s.admin.Do(ctx, func(conn *pgx.Conn) error {
		standby, err := awaitReload(ctx, conn, mainPath(c), revision, setup)
		if err == nil {
			s.probes.reloaded.Store(true)
			err = s.endOpenSessions(ctx, conn, setup)
		}
		if err != nil || standby {
			return err
		}
		return s.awaitSenders(ctx, conn, setup.StandbyList)
	})
	if errors.Is(err, ErrStarting) {
		return nil
	}
	return err
}

// Reload tells the server to read its configuration, which also wakes a
// startup process that is waiting for WAL.
func (s *Server) Reload(ctx context.Context) error {
	r, err := s.running(ctx)
	if err != nil {
		return err
	}
	if err := r.awaitLockFile(ctx); err != nil {
		return err
	}
	return r.process.Signal(syscall.SIGHUP)
}

const loadedQuery = `
SELECT coalesce(current_setting('` + revisionParameter + `', true), ''), pg_is_in_recovery(),
       current_setting('synchronous_standby_names'), current_setting('primary_conninfo') <> '',
       current_setting('primary_slot_name'), current_setting('config_file')`

// A bad value costs only its own setting; other errors void the whole reload.
const rejectionQuery = `
WITH setting AS (SELECT * FROM pg_file_settings)
SELECT coalesce(string_agg(concat(sourcefile, ' line ', sourceline, ': ', error), '; '), '')
FROM setting WHERE error IS NOT NULL
  AND NOT EXISTS (SELECT FROM setting WHERE name = '` + revisionParameter + `' AND applied)`

func awaitReload(ctx context.Context, conn *pgx.Conn, path, revision string, setup pgstate.Setup) (standby bool, err error) {
	began := time.Now()
	err = Poll(ctx, func() (bool, error) {
		var loaded, list, slot, file, rejection string
		var upstream bool
		if err := conn.QueryRow(ctx, loadedQuery).Scan(&loaded, &standby, &list, &upstream, &slot, &file); err != nil {
			return false, err
		}
		switch {
		case loaded == revision && list != setup.StandbyList:
			return false, fmt.Errorf("PostgreSQL kept synchronous_standby_names = %q instead of %q; its log has the cause", list, setup.StandbyList)
		case loaded == revision && (upstream != (setup.Upstream.ConnURL != "") || upstream && slot != setup.Upstream.Slot):
			return false, errors.New("PostgreSQL kept its old primary_conninfo or primary_slot_name; its log has the cause")
		case loaded == revision || time.Since(began) < reloadPatience:
			return loaded == revision, nil
		case procs.Resolve(file) != procs.Resolve(path):
			return false, fmt.Errorf("PostgreSQL reads %s, not %s: make postgresql.config_dir and config_base_name match, or restart it", file, path)
		}
		if err := conn.QueryRow(ctx, rejectionQuery).Scan(&rejection); err != nil || rejection == "" {
			return false, err
		}
		return false, fmt.Errorf("PostgreSQL rejected its configuration and keeps the old one; correct %s", rejection)
	})
	return standby, err
}

// A sender that is asleep looks for a reload before it next reads a reply.
const sendersAtRestQuery = `
SELECT pid, coalesce(r.application_name, ''), coalesce(r.sync_priority > 0, false),
       coalesce(r.state, '') NOT IN ('streaming', 'stopping') OR a.wait_event IS NOT DISTINCT FROM 'WalSenderMain'
FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid)`

// awaitSenders waits until no WAL sender can release a commit by an older list.
// One that is no longer listed shows when it has reloaded. Nothing shows how
// many acknowledgements a sender counts, so where that may have risen each is
// signalled, and must then be seen at rest.
func (s *Server) awaitSenders(ctx context.Context, conn *pgx.Conn, list string) error {
	names, began := standbyNames(list), time.Now()
	signalled, rested := map[int]bool{}, map[int]bool{}
	severalAcks := listMethod().MatchString(list) && !oneAck().MatchString(list)
	return Poll(ctx, func() (bool, error) {
		var (
			pid       int
			name      string
			votes     bool
			atRest    bool
			lingering []int
		)
		rows, _ := conn.Query(ctx, sendersAtRestQuery)
		if _, err := pgx.ForEachRow(rows, []any{&pid, &name, &votes, &atRest}, func() error {
			listed := slices.ContainsFunc(names, func(entry string) bool { return entry == "*" || strings.EqualFold(entry, name) })
			rested[pid] = rested[pid] || signalled[pid] && atRest
			mustRest := listed && severalAcks && !rested[pid]
			if mustRest && !signalled[pid] {
				Signal(pid, syscall.SIGHUP)
				signalled[pid] = true
			}
			if mustRest || votes && !listed {
				lingering = append(lingering, pid)
			}
			return nil
		}); err != nil || len(lingering) == 0 {
			return true, err
		}
		if time.Since(began) < senderPatience {
			return false, nil
		}
		began = time.Now()
		s.log.Warn("ending WAL senders that keep to the old standby list", "pids", lingering)
		_, err := conn.Exec(ctx, `SELECT pg_terminate_backend(pid) FROM unnest($1::int[]) AS pid`, lingering)
		return false, err
	})
}

var (
	listMethod = lazy.Regexp(`(?i)^\s*(any|first)?\s*\d+\s*\(`)
	oneAck     = lazy.Regexp(`(?i)^\s*(any|first)?\s*1\s*\(`)
	listEntry  = lazy.Regexp(`"(?:[^"]|"")*"|[^\s,()"]+`)
)

// standbyNames returns the names in a value of synchronous_standby_names.
func standbyNames(list string) []string {
	names := listEntry().FindAllString(listMethod().ReplaceAllString(list, ""), -1)
	for i, name := range names {
		names[i] = unquote(name)
	}
	return names
}
