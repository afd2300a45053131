package ha

import (
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/wal"
)

func TestGapFollowsTheLeadersPaceWhereConsumersCanBeAhead(t *testing.T) {
	const mb = 1 << 20
	for _, c := range []struct {
		story         string
		version, acks int
		perSecond     wal.LSN
		planned       bool
		release       *cluster.Release
		want          uint64
	}{
		{"quiet", 160000, 1, 4096, false, nil, mb},
		{"busy", 160000, 1, 4 * mb, false, nil, 4 * mb},
		{"very busy", 160000, 1, 100 * mb, false, nil, 16 * mb},
		{"handed over", 160000, 1, 4096, true, &cluster.Release{}, 0},
		{"lost while asked to hand over", 160000, 1, 4096, true, nil, mb},
		{"held back by PostgreSQL", 170000, 1, 4096, false, nil, 0},
		{"with no voter to hold them back", 170000, 0, 4096, false, nil, mb},
	} {
		record := &cluster.Record{Leader: cluster.Voter{Name: "a"}, Quorum: cluster.Quorum{Acks: c.acks}, Release: c.release}
		n := New(Options{Name: "b"}, Memory{Record: record}, 1)
		n.logical.Keeps, n.server.seen.Version = true, c.version
		for beat := range 9 {
			n.follower.lag.leaderAt(1+c.perSecond*wal.LSN(beat)/4, mono.Instant(1).Add(time.Duration(beat)*time.Second/4))
		}
		if got := n.gapForConsumers(takeover{Takeover: cluster.Takeover{Planned: c.planned}}); got != c.want {
			t.Errorf("%s: %d, not %d", c.story, got, c.want)
		}
	}
}
