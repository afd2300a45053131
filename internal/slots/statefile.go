package slots

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/durable"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A stateFile is pg_replslot/NAME/state. No program of PostgreSQL's reads or writes one.
type stateFile []byte

// Its layout is the same in every supported version, as far as this goes.
const (
	checksumOffset   = 4
	checkedOffset    = 8
	confirmedOffset  = 112
	twoPhaseAtOffset = 120
	twoPhaseOffset   = 128
)

func (f stateFile) checksum() uint32 {
	return crc32.Checksum(f[checkedOffset:], crc32.MakeTable(crc32.Castagnoli))
}

func (f stateFile) valid() bool {
	return len(f) > twoPhaseOffset && binary.NativeEndian.Uint32(f[checksumOffset:]) == f.checksum()
}

func (f stateFile) confirmed() wal.LSN {
	return wal.LSN(binary.NativeEndian.Uint64(f[confirmedOffset:]))
}

func (f stateFile) twoPhaseAt() wal.LSN {
	return wal.LSN(binary.NativeEndian.Uint64(f[twoPhaseAtOffset:]))
}

// confirm moves the position forward. A primary saves its own only now and then.
func (f stateFile) confirm(position wal.LSN) {
	binary.NativeEndian.PutUint64(f[confirmedOffset:], uint64(max(position, f.confirmed())))
	binary.NativeEndian.PutUint32(f[checksumOffset:], f.checksum())
}

func slotDir(dir *datadir.Dir, name string) string {
	return filepath.Join(dir.Path(), "pg_replslot", name)
}

// writeSlot works under a name that PostgreSQL clears away when it starts: it
// would not start with a slot's directory that is incomplete.
func writeSlot(dir string, state stateFile) error {
	draft := dir + ".tmp"
	if err := os.MkdirAll(draft, 0o700); err != nil {
		return err
	}
	if err := durable.WriteFile(filepath.Join(draft, "state"), state, 0o600); err != nil {
		return err
	}
	if err := os.Rename(draft, dir); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(dir))
}

func eraseSlot(dir string) error {
	draft := dir + ".tmp"
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	if err := os.Rename(dir, draft); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return errors.Join(durable.Sync(filepath.Dir(dir)), os.RemoveAll(draft))
}

// DropPast removes from a stopped standby the logical slots that are further than
// fork. PostgreSQL synchronises a slot as far as the WAL received, which a trim takes back.
func DropPast(dir *datadir.Dir, fork wal.LSN) error {
	entries, err := os.ReadDir(slotDir(dir, ""))
	for _, entry := range entries {
		path := slotDir(dir, entry.Name())
		content, _ := os.ReadFile(filepath.Join(path, "state")) // PostgreSQL reports one that cannot be read
		if state := stateFile(content); state.valid() && state.confirmed() > fork {
			err = errors.Join(err, eraseSlot(path))
		}
	}
	return err
}
