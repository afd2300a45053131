package postgres

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/pgbaton/pgbaton/internal/config"
)

// makeRoomForOrigins raises the limit on replication origins to the number on
// disk, or PostgreSQL would not start. The configuration must have been written.
func (s *Server) makeRoomForOrigins(ctx context.Context, c *config.PostgreSQL, settings map[string]string) error {
	// The file has a magic number, the origins, and a checksum.
	const frame, entry = 4 + 4, 16
	state, _ := os.ReadFile(filepath.Join(s.dir.Path(), "pg_logical", "replorigin_checkpoint")) // PostgreSQL reports a failure.
	origins := (len(state) - frame) / entry
	if origins <= 0 {
		return nil
	}
	limit := "max_active_replication_origins"
	if s.dir.Major() < 18 {
		limit = "max_replication_slots"
	}
	answer, err := s.bin().Output(ctx, "postgres", append(s.arguments(c, settings), "-C", limit)...)
	if err != nil {
		return fmt.Errorf("read %s: %w", limit, err)
	}
	if configured, err := strconv.Atoi(strings.TrimSpace(answer)); err == nil && configured < origins {
		settings[limit] = strconv.Itoa(origins)
		s.WarnSparingly("keeping a parameter higher than configured, for the replication origins that exist", "parameter", limit, "value", origins)
	}
	return nil
}
