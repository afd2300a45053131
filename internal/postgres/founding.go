package postgres

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/scripts"
)

var founderSetup = pgstate.Setup{Role: cluster.RolePrimary}

// restoreBackup runs a custom bootstrap method, and returns the lines of
// configuration that steer the recovery of what it has left, if it needs any.
func (s *Server) restoreBackup(ctx context.Context, c *config.PostgreSQL, b *config.Bootstrap) (recovery string, err error) {
	script := scripts.Script{Name: "bootstrap method " + b.Method.Name, Command: b.Method.Command}
	if !b.Method.NoParams {
		script.Command = slices.Concat(script.Command, []string{"--scope=" + c.Scope, "--datadir=" + s.dir.Path()})
	}
	if err := script.Run(ctx, s.log); err != nil {
		return "", err
	}
	if err := s.dir.CheckRestored(); err != nil {
		return "", fmt.Errorf("%s: %w", script.Name, err)
	}
	inData := func(name string) string { return filepath.Join(s.dir.Path(), name) }
	signalled := false
	for _, signal := range []string{datadir.StandbySignal, datadir.RecoverySignal} {
		err := os.Remove(inData(signal))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		signalled = signalled || err == nil
	}
	if _, err := os.Stat(inData(hbaFile)); errors.Is(err, fs.ErrNotExist) {
		if err := replaceFile(inData(hbaFile), "local all all scram-sha-256\nhost all all samehost scram-sha-256\n"); err != nil {
			return "", err
		}
	}
	if err := seedHBA(c, b, inData(hbaFile)); err != nil {
		return "", err
	}
	var existing string
	if b.Method.KeepRecovery {
		for _, name := range []string{"postgresql.conf", autoFile} {
			content, err := os.ReadFile(inData(name))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return "", err
			}
			existing += withoutGenerated(string(content)) + "\n"
		}
	}
	if len(b.Method.Recovery) == 0 && (!b.Method.KeepRecovery || !signalled) {
		return "", nil
	}
	return recoveryLines(existing, b.Method.Recovery, c.Recovery["restore_command"])
}

// withoutGenerated leaves of a file that pgbaton wrote only what was added to
// its end. The rest is a standby's, whose restore_command may refuse history files.
func withoutGenerated(content string) string {
	if !strings.HasPrefix(content, header) {
		return content
	}
	_, added, _ := strings.Cut(content, "\n"+revisionParameter+" = ")
	_, added, _ = strings.Cut(added, "\n")
	return added
}

// recoveryLines lays recovery_conf over the recovery settings in existing
// configuration. Recovery always ends in a promotion.
func recoveryLines(existing string, given map[string]string, usualRestoreCommand string) (string, error) {
	lines := map[string]string{}
	set := func(name, value string) { lines[name] = name + " = " + quote(value) }
	// PostgreSQL insists on a command, though the WAL may all be in pg_wal.
	if set("restore_command", "false"); usualRestoreCommand != "" {
		set("restore_command", usualRestoreCommand)
	}
	for line := range strings.Lines(existing) {
		if match := settingInLine().FindStringSubmatch(line); match != nil {
			name, value := strings.ToLower(match[1]), strings.Trim(line[len(match[0]):], "= \t\r\n")
			if slices.Contains(recoveryParameters, name) && value != "''" {
				lines[name] = strings.TrimSpace(line)
			}
		}
	}
	// PostgreSQL takes only one target.
	targets := []string{"recovery_target", "recovery_target_lsn", "recovery_target_name", "recovery_target_time", "recovery_target_xid"}
	if slices.ContainsFunc(targets, func(name string) bool { return given[name] != "" }) {
		maps.DeleteFunc(lines, func(name, _ string) bool { return slices.Contains(targets, name) })
	}
	for name, value := range given {
		switch {
		case value == "", name == "standby_mode", name == "pause_at_recovery_target": // those two are from before PostgreSQL 12
		case slices.Contains(recoveryParameters, name):
			set(name, value)
		default:
			// A misspelt target would restore to the wrong moment.
			return "", fmt.Errorf("the bootstrap method's recovery_conf has %q, which is no recovery setting; correct or remove it", name)
		}
	}
	set("recovery_target_action", "promote")
	return strings.Join(slices.Sorted(maps.Values(lines)), "\n") + "\n", nil
}

// finishFounding brings new data through its recovery, if any, and through
// post_bootstrap, gives it the configured roles, and leaves it cleanly stopped.
func (s *Server) finishFounding(ctx context.Context, c *config.PostgreSQL, b *config.Bootstrap, recovery string) error {
	configure := func() error {
		usable, err := s.usableConfig(ctx, founderSetup, true)
		if err == nil {
			_, err = s.writeFiles(usable, founderSetup)
		}
		return err
	}
	if err := configure(); err != nil {
		return err
	}
	if recovery != "" {
		auto := filepath.Join(s.dir.Path(), autoFile)
		kept, err := os.ReadFile(auto)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := errors.Join(replaceFile(auto, string(kept)+recovery), replaceFile(filepath.Join(s.dir.Path(), datadir.RecoverySignal), "")); err != nil {
			return err
		}
	}
	err := s.runPrivately(ctx, c, b.After != nil, func(ctx context.Context, socketDir string) error {
		conn, err := enterPrivately(ctx, c, socketDir)
		if err != nil {
			return err
		}
		defer Disconnect(conn)
		if err := execute(ctx, conn, superuserStatement(c)); err != nil {
			return err
		}
		if b.After != nil {
			if err := s.postBootstrap(ctx, c, b.After, socketDir); err != nil {
				return err
			}
		}
		rows, _ := conn.Query(ctx, "SELECT rolname FROM pg_roles")
		existing, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil {
			return err
		}
		return execute(ctx, conn, roleStatements(c, existing)...)
	})
	if err != nil {
		return err
	}
	return configure() // which takes the recovery settings out again
}

func execute(ctx context.Context, conn *pgx.Conn, statements ...string) error {
	if _, err := conn.Exec(ctx, strings.Join(statements, ";")); err != nil {
		return fmt.Errorf("set up the new cluster's roles and database: %w", err)
	}
	return nil
}

func (s *Server) postBootstrap(ctx context.Context, c *config.PostgreSQL, command config.Command, socketDir string) error {
	secrets, err := s.dir.Scratch()
	if err != nil {
		return err
	}
	env, err := scripts.Login(secrets, c.Superuser)
	if err != nil {
		return err
	}
	conninfo := scripts.Conninfo(privateKeywords(c, socketDir, c.Database))
	return scripts.Script{
		Name: "post_bootstrap", Command: slices.Concat(command, []string{conninfo}),
		Env: append(env, "PGOPTIONS=-c synchronous_commit=local -c statement_timeout=0"),
	}.Run(ctx, s.log)
}

func privateKeywords(c *config.PostgreSQL, socketDir, database string) map[string]string {
	return map[string]string{"host": socketDir, "port": strconv.Itoa(c.Port), "user": c.Superuser.Username, "dbname": database}
}
