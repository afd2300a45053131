package pgbouncer

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgbin"
)

const (
	routePoll = 20 * time.Millisecond
	// routeAttempt is short because packets to an address that is on the move vanish.
	routeAttempt = 500 * time.Millisecond
)

// AwaitRoutes returns once every route leads to a primary, or ctx ends. After
// one failed login PgBouncer turns its clients away for server_login_retry, and
// after one to a standby it keeps that connection.
func (p *Poolers) AwaitRoutes(ctx context.Context, role config.Role, database string) {
	for _, route := range p.Routes {
		if err := awaitPrimary(ctx, route, role, database); err != nil {
			p.Warn("resuming PgBouncer although one of pgbouncer.routes does not lead to a primary", "route", route, "error", err)
		}
	}
}

func awaitPrimary(ctx context.Context, route string, role config.Role, database string) error {
	target, err := pgbin.DriverConfig("postgres://"+route, role)
	if err != nil {
		return err
	}
	target.Database, target.ValidateConnect = database, pgconn.ValidateConnectTargetSessionAttrsPrimary
	target.ConnectTimeout = routeAttempt
	for {
		conn, attemptErr := pgconn.ConnectConfig(ctx, &target.Config)
		if attemptErr == nil {
			_ = conn.Close(ctx)
			return nil
		}
		if err == nil || ctx.Err() == nil {
			err = attemptErr
		}
		if !clock.Sleep(ctx, routePoll) {
			return err
		}
	}
}
