package agent

import (
	"context"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// watchHandovers has a leader carry out what /failover asks, when that is due by the wall clock.
func (a *agent) watchHandovers() {
	due := make(chan cluster.Handover)
	a.watchers = append(a.watchers, func(s *api.Snapshot) {
		if standing(s).HandoverIsDue(s.At, time.Now()) {
			select {
			case due <- s.View.Handover:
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
	request, err := standing(a.Snapshot()).SwitchoverFor(handover, time.Now())
	if request != nil {
		err = a.Ask(a.ctx, request).Err
	}
	if err != nil && a.ctx.Err() == nil {
		a.log.Warn("dropping the request for a switchover", "reason", err)
	}
}
