package agent

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
)

// Ask implements api.Node.
func (a *agent) Ask(ctx context.Context, request ha.Request) ha.Answer {
	switch keeping := a.slotKeeping.Load(); request.(type) {
	case ha.Switchover:
		keeping.lookNow(ctx)
	case ha.Restart:
		return keeping.copyDuring(ctx, func() ha.Answer { return a.ask(ctx, request) })
	}
	return a.ask(ctx, request)
}

func (a *agent) ask(ctx context.Context, request ha.Request) ha.Answer {
	if _, restarting := request.(ha.Restart); restarting {
		if err := a.server.CheckConfig(ctx); err != nil {
			return ha.Answer{Err: fmt.Errorf("PostgreSQL would not start again, so it was left running: %w", err), Refused: true}
		}
	}
	answer := make(chan ha.Answer, 1)
	a.send(func() ha.Event {
		a.requests++
		a.answers[a.requests] = answer
		return ha.Asked{ID: a.requests, Request: request}
	})
	select {
	case result := <-answer:
		return result
	case <-ctx.Done():
	case <-a.ctx.Done():
	}
	return ha.Answer{Err: errors.New("status unknown: the request has not ended yet; see `pgbatonctl list`")}
}

// ShowScheduledRestart implements api.Node.
func (a *agent) ShowScheduledRestart(restart *cluster.ScheduledRestart) {
	a.scheduled.Store(restart)
	a.catchUp(a.ctx)
}

// PutConfig implements api.Node.
func (a *agent) PutConfig(ctx context.Context, text []byte, revision int64) error {
	dynamic, err := config.CheckChange(a.Snapshot().Stored.Config, text)
	if err != nil {
		return err
	}
	if err := a.server.CheckChange(ctx, a.Local().PostgreSQL(dynamic)); err != nil {
		return fmt.Errorf("%w: %w", config.ErrInvalid, err)
	}
	defer a.catchUp(ctx)
	return a.store.PutConfig(ctx, text, revision)
}

// RequestHandover implements api.Node.
func (a *agent) RequestHandover(ctx context.Context, handover cluster.Handover) (cluster.Handover, error) {
	defer a.catchUp(ctx)
	return a.store.RequestHandover(ctx, handover)
}

// ClearHandover implements api.Node.
func (a *agent) ClearHandover(ctx context.Context, handover cluster.Handover) error {
	defer a.catchUp(ctx)
	return a.store.ClearHandover(ctx, handover)
}

// catchUp returns once the snapshot shows all that has been sent to the loop.
func (a *agent) catchUp(ctx context.Context) {
	done := make(chan struct{})
	a.post(ha.Tick{})
	a.send(func() ha.Event {
		close(done)
		return ha.Tick{}
	})
	select {
	case <-done:
	case <-ctx.Done():
	case <-a.ctx.Done():
	}
}
