package slots

import (
	"path/filepath"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/nodestate"
	"github.com/pgbaton/pgbaton/internal/postgres"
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

const logicalType = "logical"

func (k kind) logical() bool { return k.Type == logicalType }

// memory is what a node knows of the declared slots, by name.
type memory map[string]entry

type entry struct {
	Kind kind `json:"kind"`
	// Held says that the slot on this node was made or managed as a permanent
	// one. It is saved before the slot is made, and no other slot is dropped.
	Held bool `json:"held,omitempty"`
}

func memoryFile(server *postgres.Server) nodestate.File[memory] {
	return nodestate.File[memory](filepath.Join(server.Dir().StateDir(), "slots.json"))
}
