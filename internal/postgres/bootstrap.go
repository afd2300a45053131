package postgres

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/config"
)

// rewindFunctions are what pg_rewind calls on its source.
var rewindFunctions = []string{
	"pg_ls_dir(text, boolean, boolean)",
	"pg_stat_file(text, boolean)",
	"pg_read_binary_file(text)",
	"pg_read_binary_file(text, bigint, bigint, boolean)",
}

// Bootstrap creates a new cluster in the empty data directory and leaves it
// cleanly stopped. If it fails, the directory stays empty.
func (s *Server) Bootstrap(ctx context.Context, b *config.Bootstrap) error {
	if b == nil {
		return errors.New("cannot create a cluster: the configuration has no bootstrap section")
	}
	c := s.configFor(founderSetup)
	if strings.ContainsAny(c.Superuser.Username+c.Replication.Username+c.Rewind.Username+c.Database, "\r\n\x00\"") {
		return errors.New("a role or database name holds a line break or a double quote: choose another")
	}
	if err := checkOwnAccess(c, b); err != nil {
		return err
	}
	defer s.Changed()
	switch {
	case b.Method.Command != nil:
		if err := s.dir.CheckScriptable(); err != nil {
			return err
		}
		return s.dir.Found(ctx, func() error {
			recovery, err := s.restoreBackup(ctx, c, b)
			if err != nil {
				return err
			}
			return s.finishFounding(ctx, c, b, recovery)
		})
	case b.After != nil:
		return s.dir.Found(ctx, func() error {
			if err := s.create(ctx, c, b, nil); err != nil {
				return err
			}
			return s.finishFounding(ctx, c, b, "")
		})
	}
	return s.create(ctx, c, b, roleStatements(c, nil))
}

// create runs initdb, and then statements in the configured database.
func (s *Server) create(ctx context.Context, c *config.PostgreSQL, b *config.Bootstrap, statements []string) error {
	if c.Superuser.Password == "" {
		statements = append(statements, "ALTER ROLE "+identifier(c.Superuser.Username)+" PASSWORD NULL")
	}
	return s.dir.Create(ctx, func(dir string) error {
		if err := s.initdb(ctx, c, dir, b.Initdb); err != nil {
			return err
		}
		if c.Database != "postgres" && c.Database != "template1" {
			if err := s.runAlone(ctx, dir, "postgres", "CREATE DATABASE "+identifier(c.Database)); err != nil {
				return err
			}
		}
		if err := s.runAlone(ctx, dir, c.Database, statements...); err != nil {
			return err
		}
		return seedHBA(c, b, filepath.Join(dir, hbaFile))
	})
}

// reliesOnPeer says that only its user name will get the agent into a new cluster.
func reliesOnPeer(c *config.PostgreSQL, b *config.Bootstrap) bool {
	return c.Superuser.Password == "" && c.HBA == nil && !slices.ContainsFunc(b.Initdb, func(option string) bool {
		return strings.HasPrefix(option, "--auth") || strings.HasPrefix(option, "-A")
	})
}

// checkOwnAccess refuses to create a cluster that the agent could not enter.
func checkOwnAccess(c *config.PostgreSQL, b *config.Bootstrap) error {
	if !reliesOnPeer(c, b) {
		return nil
	}
	sockets, set := c.Parameters["unix_socket_directories"]
	if self, err := user.Current(); err == nil && self.Username == c.Superuser.Username && (!set || sockets != "") {
		return nil
	}
	return fmt.Errorf("cannot create a cluster: with no password, pgbaton must run as user %s and have a Unix socket; "+
		"set postgresql.authentication.superuser.password, or give the rules in postgresql.pg_hba", c.Superuser.Username)
}

func (s *Server) initdb(ctx context.Context, c *config.PostgreSQL, dir string, options []string) error {
	local := "scram-sha-256"
	if c.Superuser.Password == "" {
		local = "peer"
	}
	// Left to itself initdb trusts every local user. Later options override these.
	args := slices.Concat([]string{"--auth-local=" + local, "--auth-host=scram-sha-256"}, options,
		[]string{"--pgdata=" + dir, "--username=" + c.Superuser.Username, "--pwfile=/dev/stdin"})
	command := s.bin().Command(ctx, "initdb", args...)
	// A failing initdb can print this password. The real one replaces it later.
	command.Stdin = strings.NewReader(rand.Text() + "\n")
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w: %s", err, bytes.TrimSpace(out))
	}
	return nil
}

// runAlone runs statements, of one line each, in single-user mode.
func (s *Server) runAlone(ctx context.Context, dir, database string, statements ...string) error {
	command := s.bin().Command(ctx, "postgres", "--single", "-D", dir,
		"--exit_on_error=on", "--password_encryption=scram-sha-256", "--logging_collector=off", "--synchronous_commit=local",
		"--log_statement=none", "--log_min_error_statement=panic", "--log_min_duration_statement=-1",
		"--log_error_verbosity=terse", database)
	command.Stdin = strings.NewReader(strings.Join(statements, "\n") + "\n")
	var log bytes.Buffer
	command.Stderr = &log
	if err := command.Run(); err != nil {
		return fmt.Errorf("set up the new cluster's roles and database: %w: %s", err, bytes.TrimSpace(log.Bytes()))
	}
	return nil
}

func identifier(name string) string { return pgx.Identifier{name}.Sanitize() }

// defineRole leaves the password of a restored role alone, unless one is configured.
func defineRole(role config.Role, exists bool, attributes string) string {
	verb := "CREATE"
	if exists {
		verb = "ALTER"
	}
	if role.Password != "" {
		attributes += " PASSWORD E" + quote(role.Password)
	}
	return fmt.Sprintf("%s ROLE %s %s", verb, identifier(role.Username), attributes)
}

func superuserStatement(c *config.PostgreSQL) string { return defineRole(c.Superuser, true, "LOGIN") }

func roleStatements(c *config.PostgreSQL, existing []string) []string {
	statements := []string{superuserStatement(c)}
	if c.Replication.Username != c.Superuser.Username {
		statements = append(statements, defineRole(c.Replication, slices.Contains(existing, c.Replication.Username), "LOGIN REPLICATION"))
	}
	if c.Rewind.Username == c.Superuser.Username {
		return statements
	}
	if c.Rewind.Username != c.Replication.Username {
		statements = append(statements, defineRole(c.Rewind, slices.Contains(existing, c.Rewind.Username), "LOGIN"))
	}
	for _, function := range rewindFunctions {
		statements = append(statements, "GRANT EXECUTE ON FUNCTION pg_catalog."+function+" TO "+identifier(c.Rewind.Username))
	}
	return statements
}

// seedHBA adds to what initdb wrote. With nothing configured, it lets the
// members replicate, rewind and synchronise slots from each other, by password.
func seedHBA(c *config.PostgreSQL, b *config.Bootstrap, path string) error {
	if c.HBA != nil {
		return nil // Start writes the whole file.
	}
	lines := b.HBA
	if len(lines) == 0 {
		lines = []string{
			fmt.Sprintf(`host replication "%s" all scram-sha-256`, c.Replication.Username),
			fmt.Sprintf(`host "%s" "%s","%s" all scram-sha-256`, c.Database, c.Rewind.Username, c.Replication.Username),
		}
	}
	added, err := joinLines(hbaFile, lines)
	if err != nil {
		return err
	}
	initial, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if reliesOnPeer(c, b) {
		// Rules for roles without passwords would not be reached after initdb's.
		return replaceFile(path, fmt.Sprintf("local all \"%s\" peer\n%s\n%s", c.Superuser.Username, added, initial))
	}
	return replaceFile(path, string(initial)+"\n"+added)
}
