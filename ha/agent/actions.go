package agent

import (
	"context"
	"errors"
	"time"

	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/slots"
	"github.com/pgbaton/pgbaton/promote"
)

const (
	// etcdTimeout bounds one try; the rules try again.
	etcdTimeout  = 2 * time.Second
	slotsTimeout = 10 * time.Second
	callTimeout  = 2 * time.Second
)

func (a *agent) begin(action ha.Action) {
	switch action := action.(type) {
	case ha.SetDeadline:
		a.guard.SetDeadline(action.Until)
	case ha.Send:
		a.peers.Send(action.To, action.Report)
	case ha.Run:
		a.jobs.start(a, action)
	case ha.Answer:
		a.answers[action.ID] <- action
		delete(a.answers, action.ID)
	default:
		go func() { a.post(a.perform(action)) }()
	}
}

// perform carries out an action that takes time, and returns the event that ends it.
func (a *agent) perform(action ha.Action) ha.Event {
	switch action := action.(type) {
	case ha.Write:
		ctx, cancel := context.WithTimeout(a.ctx, etcdTimeout)
		defer cancel()
		// A record must not name an identity that a crash could lose.
		err := a.dir.Adopt()
		if err == nil {
			err = a.store.Commit(ctx, action.Write)
		}
		// The rules try again in silence, and only a person can cure a full or forbidding etcd.
		if err != nil && ctx.Err() == nil && !errors.Is(err, dcs.ErrLeaseGone) {
			a.server.WarnSparingly("cannot write to etcd", "error", err)
		}
		return ha.Written{Err: err, LeaseGone: errors.Is(err, dcs.ErrLeaseGone)}
	case ha.Refresh:
		ctx, cancel := context.WithTimeout(a.ctx, etcdTimeout)
		defer cancel()
		_, err := a.store.Read(ctx)
		return ha.Refreshed{Err: err}
	case ha.Identify:
		ctx, cancel := context.WithTimeout(a.ctx, callTimeout)
		defer cancel()
		source, err := a.repairer.Identify(ctx, action.Server)
		return ha.Identified{Err: err, SystemID: source.SystemID, History: source.History, Flushed: source.Flushed}
	case ha.Call:
		return a.callPatroni(action)
	case ha.Probe:
		return ha.Probed{Observation: a.server.Observe(a.ctx)}
	case ha.Save:
		return ha.Saved{Err: a.memoryFile.Save(action.Memory)}
	case ha.Checkpoint:
		// A slow server's answer from before the checkpoint must not pass for one from after it.
		defer a.server.Changed()
		if action.NewSegment {
			_ = promote.BeginSegment(a.ctx, a.server) // it only saves time, and the checkpoint reports a sick server
		}
		return ha.Checkpointed{Err: promote.Checkpoint(a.ctx, a.server)}
	case ha.TendSlots:
		ctx, cancel := context.WithTimeout(a.ctx, slotsTimeout)
		defer cancel()
		kept, err := slots.Tend(ctx, a.server, action.Keep, action.Drop)
		return ha.SlotsTended{Kept: kept, Err: err}
	}
	return a.performOnPools(action)
}
