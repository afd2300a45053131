package rewind

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

const queryTimeout = 10 * time.Second

// ask runs queries on another member as the rewind role.
func (r *Repairer) ask(ctx context.Context, from pgstate.Upstream, queries func(context.Context, *pgx.Conn) error) error {
	return connect(ctx, from, r.config().Rewind, nil, queries)
}

// Identify asks another server for its history, as a standby would.
func (r *Repairer) Identify(ctx context.Context, from pgstate.Upstream) (source Source, err error) {
	err = connect(ctx, from, r.config().Replication, asStandby, func(ctx context.Context, conn *pgx.Conn) error {
		system, err := pgbin.Row(ctx, conn, "IDENTIFY_SYSTEM", 3)
		if err != nil {
			return err
		}
		file := make([][]byte, 2)
		timeline, err := strconv.ParseUint(string(system[1]), 10, 32)
		if err == nil && timeline > 1 {
			file, err = pgbin.Row(ctx, conn, fmt.Sprint("TIMELINE_HISTORY ", timeline), 2)
		}
		if err == nil {
			source.SystemID = string(system[0])
			source.History, err = wal.ParseHistory(wal.Timeline(timeline), string(file[1]))
		}
		if err == nil {
			source.Flushed, err = wal.ParseLSN(string(system[2]))
		}
		return err
	})
	return source, err
}

var asStandby = map[string]string{"replication": "true", "application_name": "pgbaton asking for the timeline"}

func connect(ctx context.Context, from pgstate.Upstream, role config.Role, parameters map[string]string,
	queries func(context.Context, *pgx.Conn) error,
) error {
	settings, err := pgbin.DriverConfig(from.ConnURL, role)
	if err != nil {
		return err
	}
	maps.Copy(settings.RuntimeParams, parameters)
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conn, err := pgbin.Connect(ctx, settings)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	return queries(ctx, conn)
}

// runClient runs a program that connects to another member, giving it the
// connection string by conninfoFlag and secrets by its environment.
func (r *Repairer) runClient(cmd *exec.Cmd, conninfoFlag string, from pgstate.Upstream, role config.Role, out *output) error {
	keywords, err := pgbin.Keywords(from.ConnURL, role)
	if err != nil {
		return err
	}
	keywords["options"] += pgbin.NoTimeouts // pg_rewind lifts transaction_timeout itself, but not idle_session_timeout
	if role.Password != "" {
		cmd.Env = append(cmd.Env, "PGPASSWORD="+role.Password)
	}
	if passphrase, ok := keywords["sslpassword"]; ok {
		delete(keywords, "sslpassword")
		service, err := pgbin.ServiceFile(passphrase)
		if err != nil {
			return fmt.Errorf("%w: change the sslpassword of role %s", err, role.Username)
		}
		path := filepath.Join(r.dir.StateDir(), "pg_service.conf")
		if err := os.WriteFile(path, []byte(service), 0o600); err != nil {
			return err
		}
		defer func() { _ = os.Remove(path) }()
		cmd.Env = append(cmd.Env, "PGSERVICEFILE="+path, "PGSERVICE="+pgbin.Service)
	}
	r.progress(cluster.Progress{}) // The programs say nothing in their first second.
	cmd.Args = append(cmd.Args, conninfoFlag+"="+pgbin.Conninfo(keywords))
	return out.run(cmd)
}
