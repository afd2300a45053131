package slots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/durable"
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
		"application_name": postgres.ApplicationName, "search_path": "pg_catalog",
		// The turn of a standby whose host is lost must pass to the others.
		"tcp_keepalives_idle": "10", "tcp_keepalives_interval": "2", "tcp_keepalives_count": "5",
	})
	conn, err := pgbin.Connect(ctx, target)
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

func listFiles(ctx context.Context, conn *pgx.Conn, dir string) ([]string, error) {
	rows, _ := conn.Query(ctx, `SELECT pg_ls_dir($1, false, false)`, dir)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

func readFile(ctx context.Context, conn *pgx.Conn, path ...string) (content []byte, err error) {
	err = conn.QueryRow(ctx, `SELECT pg_read_binary_file($1)`, filepath.Join(path...)).Scan(&content)
	return content, err
}

const snapshotDir = "pg_logical/snapshots"

// snapshots are files of snapshotDir. Without the one at a slot's restart_lsn,
// decoding skips the transactions that were open there.
type snapshots map[string][]byte

func readSnapshots(ctx context.Context, conn *pgx.Conn, originals map[string]slot) (snapshots, error) {
	files, err := listFiles(ctx, conn, snapshotDir)
	found := snapshots{}
	for _, file := range files {
		stem, whole := strings.CutSuffix(file, ".snap")
		at, _ := wal.ParseLSN(strings.Replace(stem, "-", "/", 1)) // zero is no slot's
		for _, s := range originals {
			if whole && at == s.restart && found[file] == nil && err == nil {
				found[file], err = readFile(ctx, conn, snapshotDir, file)
			}
		}
	}
	return found, err
}

func (s snapshots) write(dir *datadir.Dir) (err error) {
	for file, content := range s {
		err = errors.Join(err, durable.WriteFile(filepath.Join(dir.Path(), snapshotDir, file), content, 0o600))
	}
	return err
}

// fetchWAL copies the primary's segments from the one with from, up to the oldest that dir has.
func fetchWAL(ctx context.Context, conn *pgx.Conn, dir *datadir.Dir, from wal.LSN) error {
	oldest, err := oldestWAL(dir)
	if err != nil || from >= oldest {
		return err
	}
	files, err := listFiles(ctx, conn, "pg_wal")
	geometry := dir.Geometry()
	var segments []wal.Position
	for _, file := range files {
		if start, ok := geometry.ParseSegmentName(file); ok && start.LSN >= geometry.SegmentStart(from) && start.LSN < oldest {
			segments = append(segments, start)
		}
	}
	// Newest first, so that an interruption leaves no hole.
	slices.SortFunc(segments, func(a, b wal.Position) int { return cmp.Or(cmp.Compare(b.LSN, a.LSN), b.Compare(a)) })
	for _, start := range segments {
		if err == nil {
			err = fetchSegment(ctx, conn, dir, geometry.SegmentName(start))
		}
	}
	return errors.Join(err, durable.Sync(dir.WALDir()))
}

func fetchSegment(ctx context.Context, conn *pgx.Conn, dir *datadir.Dir, name string) error {
	file, err := renameio.NewPendingFile(filepath.Join(dir.WALDir(), name), renameio.WithTempDir(dir.WALDir()), renameio.WithPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	const chunkSize = 1 << 20
	for offset := uint64(0); offset < dir.SegmentSize(); offset += chunkSize {
		var chunk []byte
		if err := conn.QueryRow(ctx, `SELECT pg_read_binary_file('pg_wal/' || $1, $2, $3, false)`, name, offset, chunkSize).Scan(&chunk); err != nil {
			return err
		}
		if _, err := file.Write(chunk); err != nil {
			return err
		}
	}
	// Archiving it is the primary's job, also once this node is one.
	if err := os.WriteFile(filepath.Join(dir.WALDir(), "archive_status", name+".done"), nil, 0o600); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// oldestWAL returns where the oldest file in pg_wal begins.
func oldestWAL(dir *datadir.Dir) (oldest wal.LSN, err error) {
	files, err := os.ReadDir(dir.WALDir())
	geometry := dir.Geometry()
	if err != nil || geometry.SegmentSize == 0 {
		return 0, err
	}
	for _, file := range files {
		if start, ok := geometry.ParseSegmentName(file.Name()); ok && (oldest == 0 || start.LSN < oldest) {
			oldest = start.LSN
		}
	}
	return oldest, nil
}
