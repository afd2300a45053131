package slots

import (
	"maps"
	"path/filepath"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/nodestate"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A kind is all of a slot's definition but its name.
type kind struct {
	Type     string `json:"type"`
	Database string `json:"database,omitempty"`
	Plugin   string `json:"plugin,omitempty"`
}

func kindOf(declared config.Slot) kind {
	if k := (kind{declared.Type, declared.Database, declared.Plugin}); k.logical() {
		return k
	}
	return kind{Type: declared.Type}
}

func (k kind) logical() bool { return k.Type == "logical" }

// memory is what a node knows of permanent slots, by name. It outlives a
// rewind and a clone, which the slots do not.
type memory map[string]entry

type entry struct {
	Kind kind `json:"kind"`
	// Held says that the slot on this node was made or managed as a permanent
	// one. It is saved before the slot is made, and no other slot is dropped.
	Held bool `json:"held,omitempty"`
	// Existed says that the logical slot has existed in this cluster, so a new
	// one would skip the changes that its consumer has not read.
	Existed bool `json:"existed,omitempty"`
	// Staged says that a copy was begun and not finished.
	Staged bool `json:"staged,omitempty"`
}

func memoryFile(server *postgres.Server) nodestate.File[memory] {
	return nodestate.File[memory](filepath.Join(server.Dir().StateDir(), "slots.json"))
}

func (m memory) clone() memory {
	clone := memory{}
	maps.Copy(clone, m)
	return clone
}

// noting returns m with the logical slots that a leader has published marked as having existed.
func (m memory) noting(declared []config.Slot, published map[string]wal.LSN) memory {
	m = m.clone()
	for _, slot := range declared {
		k := kindOf(slot)
		if e, known := m[slot.Name]; k.logical() && published[slot.Name] != 0 && (!known || e.Kind == k) {
			e.Kind, e.Existed = k, true
			m[slot.Name] = e
		}
	}
	return m
}
