package postgres

import (
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/procs"
)

// A closed server makes each new session load a library that does not exist,
// and whose name the client sees. Our own connections override the parameter.
const (
	closingParameter = "local_preload_libraries"
	closingLibrary   = `"pgbaton: this server is closed to new sessions while its role changes"`
)

// Apply workers start regardless, and would tell their publishers that commits
// which no standby has are safe. At zero they report only when asked. The odd
// unit tells our line in postgresql.auto.conf from the user's.
const (
	feedbackParameter = "wal_receiver_status_interval"
	noFeedback        = "0d"
)

// closingSettings returns what a Setup overrides because it is closed.
func closingSettings(setup pgstate.Setup) map[string]string {
	if !setup.Closed {
		return nil
	}
	settings := map[string]string{closingParameter: closingLibrary}
	// On a standby it would silence the WAL receiver.
	if setup.Role == cluster.RolePrimary {
		settings[feedbackParameter] = noFeedback
	}
	return settings
}

// loginPatience lets the standbys and the agent finish logging in, and so be told from clients.
const loginPatience = 100 * time.Millisecond

// endSessionsQuery also returns every process that PostgreSQL shows.
const endSessionsQuery = `
SELECT array_agg(pid),
       count(CASE WHEN backend_type = 'client backend' AND application_name <> '` + ApplicationName + `' AND pid <> pg_backend_pid()
                  THEN pg_terminate_backend(pid) END)
FROM pg_stat_activity`

// endOpenSessions completes the closing of a server that is, or is about to be, a primary:
// a session that is already open could commit. A standby's can only read, and stay.
// A client that is still logging in has the old settings too, and SQL may not show it yet.
func (s *Server) endOpenSessions(ctx context.Context, conn *pgx.Conn, setup pgstate.Setup) error {
	if !setup.Closed || setup.Role != cluster.RolePrimary {
		return nil
	}
	r, err := s.running(ctx)
	if err != nil {
		return err
	}
	unseen, err := procs.Clients(r.pid)
	if err != nil {
		return err
	}
	began := time.Now()
	err = Poll(ctx, func() (bool, error) {
		var shown []int
		err := conn.QueryRow(ctx, endSessionsQuery).Scan(&shown, nil)
		unseen = slices.DeleteFunc(unseen, func(pid int) bool { return slices.Contains(shown, pid) || !procs.Lives(pid) })
		return len(unseen) == 0 || time.Since(began) > loginPatience, err
	})
	if err == nil {
		for _, pid := range unseen {
			Signal(pid, syscall.SIGTERM)
		}
	}
	return err
}

// Closed reports whether the Setup last applied turns clients away.
func (s *Server) Closed() bool {
	setup := s.setup.Load()
	return setup != nil && setup.Closed
}
