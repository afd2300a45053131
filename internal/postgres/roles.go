package postgres

import (
	"context"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
)

type rolesCheck struct {
	// done is what the roles were last checked for.
	done     atomic.Pointer[rolesBasis]
	checking atomic.Bool
}

type rolesBasis struct {
	run    *run
	config *config.PostgreSQL
}

// tendRoles is called with each look at a primary. A server that was never
// managed may lack the roles, and the configuration may name new ones.
func (s *Server) tendRoles(r *run) {
	setup, basis := s.setup.Load(), rolesBasis{r, s.config.Load()}
	if done := s.roles.done.Load(); setup == nil || setup.Role != cluster.RolePrimary || setup.Closed || done != nil && *done == basis {
		return
	}
	s.whenQuiet(&s.roles.checking, "create the replication and rewind roles", func(ctx context.Context) error {
		err := s.createMissingRoles(ctx, basis.config)
		if err == nil {
			s.roles.done.Store(&basis)
		}
		return err
	})
}

// unlogged keeps a statement with a password out of the log and the statistics.
var unlogged = map[string]string{
	"log_min_error_statement": "panic", "log_min_duration_statement": "-1", "log_min_duration_sample": "-1",
	"log_transaction_sample_rate": "0", "log_duration": "off", "log_error_verbosity": "terse", "track_activities": "off",
	"pg_stat_statements.track_utility": "off", "pgaudit.log": "none",
	"default_transaction_read_only": "off",
}

// createMissingRoles changes no password: a member with an old configuration
// would undo the change as soon as it led.
func (s *Server) createMissingRoles(ctx context.Context, c *config.PostgreSQL) error {
	var statements []string
	err := s.chores.Do(ctx, func(conn *pgx.Conn) (err error) {
		statements, err = missingRoles(ctx, conn, c)
		return err
	})
	if err != nil || len(statements) == 0 {
		return err
	}
	conn, err := s.connectWith(ctx, unlogged)
	if err != nil {
		return err
	}
	defer Disconnect(conn)
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return err
		}
	}
	s.log.Info("created what was missing of the replication and rewind roles", "replication", c.Replication.Username, "rewind", c.Rewind.Username)
	return nil
}

// missingRoles returns the statements that would create the roles and their rights.
func missingRoles(ctx context.Context, conn *pgx.Conn, c *config.PostgreSQL) (statements []string, err error) {
	create := func(role config.Role, attributes string) error {
		var exists bool
		err := conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = $1::name)`, role.Username).Scan(&exists)
		if err == nil && !exists {
			statements = append(statements, defineRole(role, false, attributes))
		}
		return err
	}
	if err := create(c.Replication, "LOGIN REPLICATION"); err != nil {
		return nil, err
	}
	if c.Rewind.Username != c.Replication.Username {
		if err := create(c.Rewind, "LOGIN"); err != nil {
			return nil, err
		}
	}
	const ungranted = `
		SELECT format('GRANT EXECUTE ON FUNCTION %s TO %I', f, $1::name) FROM unnest($2::text[]) AS f
		WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = $1::name AND has_function_privilege(oid, f, 'EXECUTE'))`
	rows, _ := conn.Query(ctx, ungranted, c.Rewind.Username, rewindFunctions)
	return pgx.AppendRows(statements, rows, pgx.RowTo[string])
}
