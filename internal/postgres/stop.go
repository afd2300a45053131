package postgres

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/procs"
)

// lingerPatience is how long WAL senders and the archiver get to finish after
// the shutdown checkpoint.
const lingerPatience = 200 * time.Millisecond

// Stop returns once no process of the server is left. It tries a fast shutdown
// for up to grace, then kills.
func (s *Server) Stop(ctx context.Context, grace time.Duration) error {
	s.Changed()
	defer s.Changed()
	if r, _, err := s.current(ctx); err == nil && r != nil {
		if grace > 0 {
			s.shutDown(ctx, r, grace)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		// One that is just starting may not yet be recognisable to Kill.
		_ = r.process.Signal(syscall.SIGKILL)
		select {
		case <-r.process.Exited():
		case <-time.After(lingerPatience): // It may be stuck on its disk.
		case <-ctx.Done():
		}
	}
	if err := procs.Kill(ctx, s.dir.Path()); err != nil {
		return fmt.Errorf("stop PostgreSQL: %w", err)
	}
	return nil
}

// shutDown returns when the postmaster has exited or is no longer worth waiting for.
func (s *Server) shutDown(ctx context.Context, r *run, grace time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	s.dismissSitters(ctx, grace)
	s.dismissConsumers(ctx)
	if r.awaitLockFile(ctx) != nil || r.process.Signal(syscall.SIGINT) != nil {
		return
	}
	go s.watchLastSteps(ctx, r)
	// Most shutdowns are over before the first look at pg_control.
	ticker := time.NewTicker(50 * time.Millisecond)
	defer ticker.Stop()
	var lingered <-chan time.Time
	for {
		select {
		case <-r.process.Exited():
			return
		case <-ctx.Done():
			s.log.Warn("PostgreSQL has not finished shutting down", "grace", grace)
			return
		case <-lingered:
			if r.spent.Err() != nil {
				continue // killing it would save no time, and leave its lock files
			}
			s.log.Info("PostgreSQL has shut down cleanly; ending the processes that linger")
			return
		case <-ticker.C:
			if control, err := s.bin().ControlData(ctx, s.dir.Path()); err == nil && control.Clean() {
				ticker.Stop()
				lingered = time.After(lingerPatience)
			}
		}
	}
}

// sittersPatience bounds what a server that does not answer adds to its stop.
const sittersPatience = time.Second

// dismissSitters ends the sessions that have been idle for a second, while the others work on.
// Each takes a millisecond or two to exit, which in a shutdown would add to everyone's wait.
func (s *Server) dismissSitters(ctx context.Context, grace time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, min(grace/2, sittersPatience))
	defer cancel()
	var pids []int
	_ = s.admin.Do(ctx, func(conn *pgx.Conn) error { // the shutdown ends any that stay
		return conn.QueryRow(ctx, `SELECT array_agg(pid) FILTER (WHERE pg_terminate_backend(pid)) FROM pg_stat_get_activity(NULL)
			WHERE backend_type = 'client backend' AND state = 'idle' AND state_change < now() - interval '1s'
			  AND application_name <> '`+ApplicationName+`'`).Scan(&pids)
	})
	for _, pid := range pids {
		if sitter, err := procs.Open(pid); err == nil {
			select {
			case <-sitter.Exited():
			case <-ctx.Done():
			}
			sitter.Close()
		}
	}
}

// watchLastSteps lets Observe call a server stopped while its postmaster is still freeing
// the shared memory, which takes long if that is large. One that has acted on a request to
// stop starts no more sessions, so once it has no children nothing can commit.
func (s *Server) watchLastSteps(ctx context.Context, r *run) {
	err := Poll(ctx, func() (bool, error) {
		return r.info().status == statusStopping && procs.Alone(s.dir.Path(), r.pid), nil
	})
	if err == nil {
		r.spend()
	}
}
