package postgres

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pgbaton/pgbaton/internal/config"
)

// makeRoomForData raises the settings that are too low for what is on disk, with
// which PostgreSQL would not start. The configuration must have been written.
func (s *Server) makeRoomForData(ctx context.Context, c *config.PostgreSQL, settings map[string]string) error {
	raise := func(name, value string) {
		s.WarnSparingly("keeping a parameter higher than configured, for the replication slots, origins or prepared transactions that exist",
			"parameter", name, "value", value)
		settings[name] = value
	}
	for name, least := range s.roomNeeded() {
		value, err := settings[name], error(nil)
		if value == "" && least > 0 {
			if value, err = s.bin().Output(ctx, "postgres", append(s.arguments(c, settings), "-C", name)...); err != nil {
				return fmt.Errorf("read %s: %w", name, err)
			}
		}
		if configured, err := strconv.Atoi(strings.TrimSpace(value)); err == nil && configured < least {
			raise(name, strconv.Itoa(least))
		}
	}
	if settings["wal_level"] == "replica" && hasLogicalSlot(filepath.Join(s.dir.Path(), "pg_replslot")) {
		raise("wal_level", "logical")
	}
	return nil
}

// roomNeeded counts what is on disk, by the parameter that limits it. What cannot be read, PostgreSQL reports.
func (s *Server) roomNeeded() map[string]int {
	slots, _ := os.ReadDir(filepath.Join(s.dir.Path(), "pg_replslot"))
	prepared, _ := os.ReadDir(filepath.Join(s.dir.Path(), "pg_twophase"))
	origins, _ := os.ReadFile(filepath.Join(s.dir.Path(), "pg_logical", "replorigin_checkpoint"))
	needed := map[string]int{"max_replication_slots": len(slots), "max_prepared_transactions": len(prepared)}

	limit := "max_active_replication_origins"
	if s.dir.Major() < 18 {
		limit = "max_replication_slots"
	}
	// The file has a magic number, the origins, and a checksum.
	const frame, entry = 4 + 4, 16
	needed[limit] = max(needed[limit], (len(origins)-frame)/entry)
	return needed
}

func hasLogicalSlot(dir string) bool {
	// A slot's file has a header, the slot's name, and then its database, if any.
	const database = 16 + 64
	slots, _ := os.ReadDir(dir)
	return slices.ContainsFunc(slots, func(slot os.DirEntry) bool {
		state, _ := os.ReadFile(filepath.Join(dir, slot.Name(), "state"))
		return len(state) >= database+4 && binary.NativeEndian.Uint32(state[database:]) != 0
	})
}
