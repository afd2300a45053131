package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pgbaton/pgbaton/api"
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

// watchHandovers has a leader carry out what /failover asks, when that is due by the wall clock.
func (a *agent) watchHandovers() {
	due := make(chan cluster.Handover)
	a.watchers = append(a.watchers, func(s *api.Snapshot) {
		if s.View == nil || s.View.Handover.Revision == 0 || s.At >= s.Status.LeadsUntil ||
			!s.Status.Writable && s.Status.Role != cluster.RoleStandbyLeader {
			return
		}
		if handover := s.View.Handover; handover.At.IsZero() || !s.View.Settings.Paused && time.Now().After(handover.At) {
			select {
			case due <- handover:
			default:
			}
		}
	})
	go func() {
		for done := int64(0); ; {
			select {
			case handover := <-due:
				if handover.Revision != done {
					a.handOver(handover)
				}
				done = handover.Revision
				ctx, cancel := context.WithTimeout(a.ctx, etcdTimeout)
				_ = a.store.ClearHandover(ctx, handover) // if the request stays, it comes here again
				cancel()
			case <-a.ctx.Done():
				return
			}
		}
	}()
}

func (a *agent) handOver(handover cluster.Handover) {
	var err error
	switch s := a.Snapshot(); {
	case handover.Candidate == s.Member.Name:
		return
	case handover.Leader != "" && handover.Leader != s.Member.Name:
		err = fmt.Errorf("it was asked of %s", handover.Leader)
	case !handover.At.IsZero() && time.Since(handover.At) > s.View.Settings.LoopWait*3/2:
		err = fmt.Errorf("it was due at %s", handover.At.Format(time.RFC3339))
	default:
		err = a.Ask(a.ctx, ha.Switchover{Candidate: handover.Candidate, AnyStandby: handover.Leader == "", Order: handover.Revision}).Err
	}
	if err != nil && a.ctx.Err() == nil {
		a.log.Warn("dropping the request for a switchover", "reason", err)
	}
}
