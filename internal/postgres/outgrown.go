package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Outgrown says whether a standby has met WAL that needs higher limits than it
// runs with. Replay notes those in pg_control before it pauses.
func (s *Server) Outgrown(ctx context.Context, conn *pgx.Conn) (outgrown bool, err error) {
	control, err := s.bin().ControlData(ctx, s.dir.Path())
	if err != nil {
		return false, err
	}
	err = conn.QueryRow(ctx, `SELECT bool_or(current_setting(key)::int < value::int) FROM json_each_text($1)`,
		control.Limits()).Scan(&outgrown)
	return outgrown, err
}

// A limitsCheck is the last answer of Outgrown.
type limitsCheck struct {
	run      *run
	at       time.Time
	outgrown bool
}

// seemsOutgrown asks Outgrown at most once a second, since a user's pause may last.
func (s *Server) seemsOutgrown(ctx context.Context, conn *pgx.Conn, r *run) bool {
	last := &s.probes.limits
	if last.run != r || !last.outgrown && time.Since(last.at) > time.Second {
		outgrown, err := s.Outgrown(ctx, conn)
		if err != nil {
			s.WarnSparingly("cannot tell why replay is paused", "error", err.Error())
		}
		*last = limitsCheck{run: r, at: time.Now(), outgrown: outgrown}
	}
	return last.outgrown
}
