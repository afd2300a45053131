package agent

import (
	"context"
	"path/filepath"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/nodestate"
	"github.com/pgbaton/pgbaton/internal/pgbouncer"
)

const (
	// routeTimeout bounds the wait for a virtual IP to move.
	routeTimeout  = 5 * time.Second
	resumeTimeout = 2 * time.Second
)

func poolOptions(settings *config.PgBouncer) ha.PoolOptions {
	return ha.PoolOptions{Addresses: strings.Join(settings.Addresses, " "), Timeout: settings.PauseTimeout}
}

func (a *agent) pausesFile() nodestate.File[[]ha.Pause] {
	return nodestate.File[[]ha.Pause](filepath.Join(a.dir.StateDir(), "pools.json"))
}

// recallPauses must come before any other event.
func (a *agent) recallPauses() error {
	pauses, err := a.pausesFile().Load()
	if len(pauses) > 0 {
		a.post(ha.PausesRecalled{Pauses: pauses})
	}
	return err
}

// performOnPools is perform for the actions that concern PgBouncer.
func (a *agent) performOnPools(action ha.Action) ha.Event {
	poolers := &pgbouncer.Poolers{PgBouncer: a.Local().PgBouncer, Warn: a.log.Warn, Kept: &a.consoles}
	switch action := action.(type) {
	case ha.SurveyPools:
		ctx, cancel := context.WithTimeout(a.ctx, clock.Until(action.Until))
		defer cancel()
		return ha.PoolsSurveyed{Pause: ha.Pause{ID: action.ID, Pools: poolers.Survey(ctx)}}
	case ha.PausePools:
		ctx, cancel := context.WithTimeout(a.ctx, clock.Until(action.Until))
		defer cancel()
		return ha.PoolsPaused{Pause: ha.Pause{ID: action.ID, Pools: poolers.Pause(ctx, action.Pools)}}
	case ha.ResumePools:
		return ha.PoolsResumed{Pause: a.resumePools(poolers, action)}
	case ha.SavePauses:
		return ha.PausesSaved{Err: a.pausesFile().Save(action.Pauses)}
	}
	panic("agent: unknown action")
}

func (a *agent) resumePools(poolers *pgbouncer.Poolers, resume ha.ResumePools) (left ha.Pause) {
	if resume.Stuck {
		poolers.Warn = a.server.WarnSparingly
	}
	if !resume.AtOnce {
		ctx, cancel := context.WithTimeout(a.ctx, routeTimeout)
		defer cancel()
		postgres := a.postgresConfig()
		poolers.AwaitRoutes(ctx, postgres.Rewind, postgres.Database)
	}
	ctx, cancel := context.WithTimeout(a.ctx, resumeTimeout)
	defer cancel()
	left = ha.Pause{ID: resume.ID, Pools: poolers.Resume(ctx, resume.Pools)}
	if len(left.Pools) == 0 {
		a.log.Info("resumed PgBouncer", "pools", resume.Pools, "paused_by", resume.ID.Owner)
	}
	return left
}
