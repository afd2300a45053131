package proxy

import (
	"errors"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A LagLimit is how far a standby may trail, as a size or as a time. It is a command-line value.
type LagLimit struct {
	text   string
	bytes  uint64
	time   time.Duration
	inTime bool
}

// DefaultLagLimit is one WAL segment.
var DefaultLagLimit = LagLimit{text: "16MB", bytes: 16 << 20}

func (l *LagLimit) String() string { return l.text }

// Type implements pflag.Value.
func (l *LagLimit) Type() string { return "limit" }

// Set implements pflag.Value.
func (l *LagLimit) Set(text string) error {
	if bytes, err := api.ParseBytes(text); err == nil {
		*l = LagLimit{text: text, bytes: bytes}
		return nil
	}
	if limit, err := time.ParseDuration(text); err == nil && limit >= 0 {
		*l = LagLimit{text: text, time: limit, inTime: true}
		return nil
	}
	return errors.New("give a size such as 16MB, or a time such as 5s")
}

// admits also goes by the leader's own word, since a standby that is cut off from it sees no lag.
func (l *LagLimit) admits(r *report, leader wal.LSN, now time.Time) bool {
	switch {
	case r.Lag == nil:
		return false
	case r.polled:
		// Health checks tell no time, so only a standby that lacks nothing is sure to be within one.
		return r.Lag.ReplayBytes <= l.bytes
	case l.inTime:
		return r.Lag.Seconds <= l.time.Seconds() && (r.starvedAt.IsZero() || now.Sub(r.starvedAt) <= l.time)
	}
	return r.Lag.ReplayBytes <= l.bytes && (r.Location == 0 || r.Location.Behind(leader) <= l.bytes)
}

func (r *report) noteStarvation(leader wal.LSN, now time.Time) {
	switch {
	case r.Location >= leader:
		r.starvedAt = time.Time{}
	case r.starvedAt.IsZero():
		r.starvedAt = now
	}
}
