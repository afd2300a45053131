package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/procs"
	"github.com/pgbaton/pgbaton/internal/scripts"
)

// The sockets are open to our own system user alone, so only that user is trusted.
const privateHBA = "local all all trust\nlocal replication all trust\nhost all all samehost md5\n"

// runPrivately runs a server that no other host can use and that dies with the
// agent. It calls use once recovery is over, and then stops the server cleanly.
func (s *Server) runPrivately(ctx context.Context, c *config.PostgreSQL, withTCP bool, use func(ctx context.Context, socketDir string) error) error {
	// The state directory's path may be too long for a socket.
	socketDir, err := os.MkdirTemp("", "pgbaton-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(socketDir) }()
	settings := commandLineSettings(c)
	maps.Copy(settings, map[string]string{
		"unix_socket_directories": strings.TrimSuffix(`"`+socketDir+`",`+c.Parameters["unix_socket_directories"], ","),
		"unix_socket_permissions": "0700", "hba_file": filepath.Join(socketDir, hbaFile),
		// Nothing can then pause recovery, and the limits of the backup's server do not bind.
		"hot_standby":       "off",
		"logging_collector": "off", "log_destination": "stderr",
	})
	if !withTCP {
		settings["listen_addresses"] = ""
	}
	if err := os.WriteFile(settings["hba_file"], []byte(privateHBA), 0o600); err != nil {
		return err
	}
	server := scripts.Script{Name: "the new cluster's PostgreSQL", Command: append([]string{s.bin().Path("postgres")}, s.arguments(c, settings)...)}
	running, end := context.WithCancelCause(ctx)
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		end(server.Run(running, s.log))
	}()

	err = Poll(running, func() (bool, error) {
		content, _ := os.ReadFile(s.lockPath()) // It is missing at first.
		return parseLockFile(content).status == "ready", nil
	})
	if err != nil {
		err = fmt.Errorf("recovery did not finish: %w", context.Cause(running))
	} else if err = use(running, socketDir); err == nil {
		err = s.stopPrivately(ctx, exited)
	}
	end(nil)
	<-exited
	return errors.Join(err, procs.Kill(ctx, s.dir.Path()))
}

// stopPrivately does not wait for an archiver that lingers after the shutdown checkpoint.
func (s *Server) stopPrivately(ctx context.Context, exited <-chan struct{}) error {
	content, err := os.ReadFile(s.lockPath())
	if err != nil {
		return err
	}
	Signal(parseLockFile(content).pid, syscall.SIGINT)
	for gone := false; !gone; {
		select {
		case <-exited:
			gone = true
		case <-time.After(time.Second):
		}
		if control, err := s.bin().ControlData(ctx, s.dir.Path()); err != nil || control.Clean() {
			return err
		}
	}
	return errors.New("the new cluster's PostgreSQL did not shut down cleanly; its output is in the agent's log")
}

const noSuchDatabase = "3D000"

// enterPrivately connects to the configured database, which it creates if need be.
func enterPrivately(ctx context.Context, c *config.PostgreSQL, socketDir string) (*pgx.Conn, error) {
	enter := func(database string) (*pgx.Conn, error) {
		local := config.PostgreSQL{Database: database, Superuser: config.Role{Username: c.Superuser.Username}}
		target, err := connConfig(&local, lockInfo{port: strconv.Itoa(c.Port)}, socketDir)
		if err != nil {
			return nil, err
		}
		maps.Copy(target.RuntimeParams, unlogged)
		return pgx.ConnectConfig(ctx, target)
	}
	conn, err := enter(c.Database)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == noSuchDatabase {
		if conn, err = enter("template1"); err == nil {
			err = execute(ctx, conn, "CREATE DATABASE "+identifier(c.Database))
			Disconnect(conn)
		}
		if err == nil {
			conn, err = enter(c.Database)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot enter the new cluster: %w; postgresql.authentication.superuser must name one of its superusers", err)
	}
	return conn, nil
}
