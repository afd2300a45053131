package agent

import (
	"context"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/subscriptions"
)

const (
	// subscriptionsInterval is also how long a worker must wait to count as stalled.
	subscriptionsInterval = 500 * time.Millisecond
	subscriptionsTimeout  = 10 * time.Second
)

// startSubscriptions works beside the loop, from its snapshots. Nothing waits for it.
func (a *agent) startSubscriptions() {
	keeper, needed := subscriptions.NewKeeper(a.ctx, a.server), make(chan struct{}, 1)
	a.watchers = append(a.watchers, func(s *api.Snapshot) {
		if s.Status.Role == cluster.RolePrimary || a.subscriptions.Load() != nil {
			nudge(needed)
		}
	})
	go func() {
		for range needed {
			if !clock.Sleep(a.ctx, subscriptionsInterval) {
				return
			}
			s := a.Snapshot()
			err := a.tendSubscriptions(keeper, s)
			if err != nil && a.ctx.Err() == nil && !postgres.Down(err) && undisturbed(s, a.Snapshot()) {
				a.server.WarnSparingly("cannot check the subscriptions", "error", err)
			}
		}
	}()
}

// tendSubscriptions goes on in a pause, as commits still wait for standbys then
// and a failover can be asked for.
func (a *agent) tendSubscriptions(keeper *subscriptions.Keeper, s *api.Snapshot) error {
	if s.View == nil || s.Status.LeadsUntil == 0 || s.Status.Role != cluster.RolePrimary {
		a.subscriptions.Store(nil)
		return nil
	}
	if s.Status.Postgres.State != pgstate.Primary {
		return nil
	}
	ctx, cancel := context.WithTimeout(a.ctx, subscriptionsTimeout)
	defer cancel()
	findings, err := keeper.Tend(ctx, subscriptions.Situation{
		Synchronous: s.View.Settings.Mode != cluster.SyncOff,
		OptedOut:    !s.View.Settings.SyncSubscriptions,
		Closed:      a.server.Closed(),
	})
	if err != nil {
		return err
	}
	var statuses []cluster.SubscriptionStatus
	for _, f := range findings {
		statuses = append(statuses, cluster.SubscriptionStatus{Name: f.Name, Database: f.Database, Safe: f.Risk == "", Problem: f.Risk})
	}
	if last := a.subscriptions.Load(); last == nil || !slices.Equal(*last, statuses) {
		a.subscriptions.Store(&statuses)
	}
	return nil
}
