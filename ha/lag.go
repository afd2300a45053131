package ha

import (
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A lagMeter compares a standby's replay with the leader's heartbeats, on the
// standby's own clock.
type lagMeter struct {
	// leader is the leader's flush position, as last heard.
	leader wal.LSN
	// trail holds the leader's positions that replay has yet to reach, oldest first.
	trail []sighting
	// received never goes back within a term, though PostgreSQL's figure does.
	received, replayed wal.LSN
	movedAt            mono.Instant
	// behind is the age of the oldest WAL not replayed; zero if there is none.
	behind time.Duration
	bytes  cluster.Lag
	known  bool
	// pace is how much WAL the leader wrote in about a second, up to lap.
	pace uint64
	lap  sighting
}

type sighting struct {
	lsn wal.LSN
	at  mono.Instant
}

const longestTrail = 128

// leaderAt notes the leader's position, and reports whether it has moved.
func (m *lagMeter) leaderAt(lsn wal.LSN, now mono.Instant) bool {
	if lsn <= m.leader {
		return false
	}
	if elapsed := now.Sub(m.lap.at); m.lap.lsn == 0 {
		m.lap = sighting{lsn, now}
	} else if elapsed >= time.Second {
		m.pace, m.lap = uint64(float64(m.lap.lsn.Behind(lsn))/elapsed.Seconds()), sighting{lsn, now}
	}
	if len(m.trail) == longestTrail {
		// Forget every other sighting: the lag is then told more coarsely.
		for i := range longestTrail / 2 {
			m.trail[i] = m.trail[2*i]
		}
		m.trail = m.trail[:longestTrail/2]
	}
	m.leader, m.trail = lsn, append(m.trail, sighting{lsn, now})
	return true
}

func (m *lagMeter) noteReplay(seen *pgstate.Observation, now mono.Instant) {
	if seen.Replayed != m.replayed {
		m.replayed, m.movedAt = seen.Replayed, now
	}
}

func (m *lagMeter) measure(seen *pgstate.Observation, now mono.Instant) {
	m.received = max(m.received, seen.Received)
	reached := seen.Replayed
	// An idle leader may have flushed the first part of a record, which nobody can replay.
	if seen.Streaming && seen.Replay == pgstate.Starved && seen.Received == m.leader {
		reached = m.leader
	}
	m.trail = slices.DeleteFunc(m.trail, func(s sighting) bool { return s.lsn <= reached })
	if len(m.trail) == 0 && reached < m.leader {
		m.trail = append(m.trail, sighting{m.leader, now}) // a restart has taken replay back
	}
	m.behind = 0
	if len(m.trail) > 0 {
		m.behind = max(now.Sub(m.trail[0].at), 1)
	}
	m.known = seen.State == pgstate.Standby && m.leader != 0
	m.bytes = cluster.Lag{
		ReceiveBytes: m.received.Behind(m.leader),
		ReplayBytes:  reached.Behind(m.leader),
		Seconds:      m.behind.Round(time.Millisecond).Seconds(),
	}
}
