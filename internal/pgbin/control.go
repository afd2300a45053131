package pgbin

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	"github.com/pgbaton/pgbaton/internal/wal"
)

// A ClusterState is the state that a control file records.
type ClusterState string

// The states of a server that was shut down.
const (
	ShutDown           ClusterState = "shut down"
	ShutDownInRecovery ClusterState = "shut down in recovery"
)

// Control is the content of a control file.
type Control struct {
	SystemID string
	State    ClusterState
	// Checkpoint is where the latest checkpoint's record starts.
	Checkpoint wal.Position
	Redo       wal.LSN
	// MinRecovery is zero unless the server is, or last was, in recovery.
	MinRecovery wal.Position

	SegmentSize, WALPageSize uint64
	WALLevel                 string
	WALLogHints, Checksums   bool
	TrackCommitTimestamp     bool

	MaxConnections, MaxWorkerProcesses, MaxWALSenders int
	MaxPreparedTransactions, MaxLocksPerTransaction   int
}

// Clean reports whether the server was shut down cleanly.
// A crashed primary that is stopped again before it has recovered also says "shut
// down in recovery", but has no minimum recovery point and still needs all its WAL.
func (c Control) Clean() bool {
	return c.State == ShutDown || c.State == ShutDownInRecovery && c.MinRecovery.LSN != 0
}

// Limits returns, by parameter name, the settings that a standby may not have
// lower than its control file does.
func (c Control) Limits() map[string]int {
	return map[string]int{
		"max_connections":           c.MaxConnections,
		"max_worker_processes":      c.MaxWorkerProcesses,
		"max_wal_senders":           c.MaxWALSenders,
		"max_prepared_transactions": c.MaxPreparedTransactions,
		"max_locks_per_transaction": c.MaxLocksPerTransaction,
	}
}

var errControlChecksum = errors.New("the control file fails its checksum: it is damaged, or of another major version")

// ControlData reads the control file of a data directory.
func (d Dir) ControlData(ctx context.Context, dataDir string) (control Control, err error) {
	// A read can be torn by a running server's write.
	for range 3 {
		cmd := d.Command(ctx, "pg_controldata", "-D", dataDir)
		out, runErr := cmd.CombinedOutput()
		if runErr != nil {
			return Control{}, fmt.Errorf("pg_controldata %s: %w: %s", dataDir, runErr, strings.TrimSpace(string(out)))
		}
		if control, err = parseControl(string(out)); !errors.Is(err, errControlChecksum) {
			break
		}
	}
	if err != nil {
		return Control{}, fmt.Errorf("pg_controldata %s: %w", dataDir, err)
	}
	return control, nil
}

func parseControl(output string) (Control, error) {
	if strings.Contains(strings.ToLower(output), "calculated crc checksum does not match") {
		return Control{}, errControlChecksum
	}
	f := controlFields{values: map[string]string{}}
	for line := range strings.Lines(output) {
		label, value, _ := strings.Cut(line, ":")
		f.values[label] = strings.TrimSpace(value)
	}
	control := Control{
		SystemID:                f.text("Database system identifier"),
		State:                   ClusterState(f.text("Database cluster state")),
		Checkpoint:              f.position("Latest checkpoint's TimeLineID", "Latest checkpoint location"),
		Redo:                    f.lsn("Latest checkpoint's REDO location"),
		MinRecovery:             f.position("Min recovery ending loc's timeline", "Minimum recovery ending location"),
		SegmentSize:             f.size("Bytes per WAL segment"),
		WALPageSize:             f.size("WAL block size"),
		WALLevel:                f.text("wal_level setting"),
		WALLogHints:             f.text("wal_log_hints setting") == "on",
		Checksums:               f.number("Data page checksum version") != 0,
		TrackCommitTimestamp:    f.text("track_commit_timestamp setting") == "on",
		MaxConnections:          int(f.number("max_connections setting")),
		MaxWorkerProcesses:      int(f.number("max_worker_processes setting")),
		MaxWALSenders:           int(f.number("max_wal_senders setting")),
		MaxPreparedTransactions: int(f.number("max_prepared_xacts setting")),
		MaxLocksPerTransaction:  int(f.number("max_locks_per_xact setting")),
	}
	if f.err != nil {
		return Control{}, f.err
	}
	return control, nil
}

// controlFields reads values by label and remembers the first failure.
type controlFields struct {
	values map[string]string
	err    error
}

func (f *controlFields) require(ok bool, label string) {
	if !ok && f.err == nil {
		f.err = fmt.Errorf("cannot read %q from %q", label, f.values[label])
	}
}

func (f *controlFields) text(label string) string {
	f.require(f.values[label] != "", label)
	return f.values[label]
}

func (f *controlFields) number(label string) uint32 {
	number, err := strconv.ParseUint(f.values[label], 10, 32)
	f.require(err == nil, label)
	return uint32(number)
}

func (f *controlFields) size(label string) uint64 {
	size := f.number(label)
	f.require(size >= 1024 && bits.OnesCount32(size) == 1, label)
	return uint64(size)
}

func (f *controlFields) lsn(label string) wal.LSN {
	lsn, err := wal.ParseLSN(f.values[label])
	f.require(err == nil, label)
	return lsn
}

func (f *controlFields) position(timelineLabel, lsnLabel string) wal.Position {
	return wal.Position{Timeline: wal.Timeline(f.number(timelineLabel)), LSN: f.lsn(lsnLabel)}
}
