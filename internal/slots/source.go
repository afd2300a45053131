package slots

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A Source is the primary whose WAL this standby is streaming.
type Source struct {
	ConnURL string
	// Role must be allowed what pg_rewind is.
	Role config.Role
	// Via are the member slots there that may carry this standby's feedback.
	Via []string
}

func (s Source) connect(ctx context.Context) (*pgx.Conn, error) {
	target, err := pgbin.DriverConfig(s.ConnURL, s.Role)
	if err != nil {
		return nil, err
	}
	target.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	maps.Copy(target.RuntimeParams, map[string]string{
		"application_name": postgres.ApplicationName, "search_path": "pg_catalog", "idle_session_timeout": "0",
		// The turn of a standby whose host is lost must pass to the others.
		"tcp_keepalives_idle": "10", "tcp_keepalives_interval": "2", "tcp_keepalives_count": "5",
	})
	conn, err := pgx.ConnectConfig(ctx, target)
	if err != nil {
		return nil, fmt.Errorf("the primary must let the role %s in from this node, as for pg_rewind: %w", s.Role.Username, err)
	}
	return conn, nil
}

func readSlots(ctx context.Context, conn *pgx.Conn) (map[string]slot, error) {
	slots := map[string]slot{}
	rows, _ := conn.Query(ctx, slotsQuery)
	return slots, scanSlots(rows, slots)
}

// An image is the files of a logical slot.
type image struct {
	slot  slot
	state []byte
	// snapshots are files of pg_logical/snapshots. Without the one at restart_lsn,
	// decoding skips the transactions that were open there.
	snapshots map[string][]byte
}

// ErrLater means that a copy was not begun, and may be tried again at once.
var ErrLater = errors.New("the copy must wait")

func readImage(ctx context.Context, conn *pgx.Conn, name string, before slot) (image, error) {
	i := image{snapshots: map[string][]byte{}}
	if err := conn.QueryRow(ctx, `SELECT pg_read_binary_file('pg_replslot/' || $1 || '/state')`, name).Scan(&i.state); err != nil {
		return i, err
	}
	rows, _ := conn.Query(ctx, `SELECT pg_ls_dir('pg_logical/snapshots', false, false)`)
	files, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return i, err
	}
	for _, file := range files {
		stem, whole := strings.CutSuffix(file, ".snap")
		at, err := wal.ParseLSN(strings.Replace(stem, "-", "/", 1))
		if !whole || err != nil || at < before.restart || at > before.confirmed {
			continue
		}
		var content []byte
		if err := conn.QueryRow(ctx, `SELECT pg_read_binary_file('pg_logical/snapshots/' || $1)`, file).Scan(&content); err != nil {
			return i, err
		}
		i.snapshots[file] = content
	}
	after, err := readSlots(ctx, conn)
	if i.slot = after[name]; err == nil && (i.slot.restart != before.restart || i.slot.position() == 0) {
		err = ErrLater
	}
	return i, err
}
