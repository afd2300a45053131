package dcs

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

const (
	takeoversFormat = 1
	keptTakeovers   = 100
)

type storedTakeovers struct {
	Format int `json:"format"`
	cluster.Takeovers
}

func parseTakeovers(data []byte) (cluster.Takeovers, error) {
	var stored storedTakeovers
	if err := parseFormat(data, takeoversFormat, &stored); err != nil {
		return cluster.Takeovers{}, err
	}
	return stored.Takeovers, nil
}

// AddTakeover tells how this member came to lead, once, or fails with ErrNotLeader.
func (s *Store) AddTakeover(ctx context.Context, takeover cluster.Takeover) error {
	return s.update(ctx, keyTakeovers, 0, true, func(stored []byte) ([]byte, error) {
		all, err := parseTakeovers(stored) // a malformed value is replaced
		if errors.Is(err, ErrNewerFormat) || slices.Contains(all.Latest, takeover) {
			return stored, nil
		}
		if takeover.Planned {
			all.Switchovers++
		} else {
			all.Failovers++
		}
		all.Latest = append(all.Latest[max(0, len(all.Latest)+1-keptTakeovers):], takeover)
		return json.Marshal(storedTakeovers{takeoversFormat, all})
	})
}
