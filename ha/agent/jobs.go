package agent

import (
	"context"
	"time"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/procs"
	"github.com/pgbaton/pgbaton/internal/slots"
	"github.com/pgbaton/pgbaton/promote"
)

// A jobRunner runs jobs beside the loop, one at a time.
type jobRunner struct {
	stop context.CancelFunc
	done chan struct{}
}

func (r *jobRunner) start(a *agent, run ha.Run) {
	r.cancel()
	ctx, stop := context.WithCancel(a.ctx)
	previous, done := r.done, make(chan struct{})
	r.stop, r.done = stop, done
	go func() {
		defer close(done)
		defer stop()
		if previous != nil {
			<-previous
		}
		result := ha.Done{ID: run.ID, Err: ctx.Err()}
		if result.Err == nil {
			result.Data, result.Err = a.runJob(ctx, run.Job)
			a.progress.Store(nil)
		}
		if ctx.Err() == nil {
			result.Observation = a.server.Observe(ctx)
		}
		a.post(result)
	}()
}

func (r *jobRunner) cancel() {
	if r.stop != nil {
		r.stop()
	}
}

// cleanUpTime is how long a cancelled job gets to tidy up when the agent exits.
const cleanUpTime = 5 * time.Second

func (r *jobRunner) wait() {
	if r.done == nil {
		return
	}
	select {
	case <-r.done:
	case <-time.After(cleanUpTime):
	}
}

// configureTimeout keeps a reload on a frozen server from blocking the jobs after it.
const configureTimeout = 5 * time.Second

func (a *agent) runJob(ctx context.Context, job ha.Job) (data pgstate.Data, err error) {
	switch job := job.(type) {
	case ha.Inspect:
		return a.inspect(ctx)
	case ha.Stop:
		return data, a.server.Stop(ctx, job.Grace)
	case ha.Hook:
		return data, a.runHook(ctx, job)
	case ha.ArmWatchdog:
		return data, nil // holdJobsForWatchdog has kept it waiting
	}
	if err := a.dir.Adopt(); err != nil {
		return data, err
	}
	switch job := job.(type) {
	case ha.Drain:
		return promote.Drain(ctx, a.server, job.Setup)
	case ha.Promote:
		if data, err = promote.Promote(ctx, a.server, job.Setup); err == nil && job.Gap > 0 {
			a.slotKeeping.Load().keeper.WatchConsumers()
			if err := promote.LeaveGap(ctx, a.server, job.Gap); err != nil {
				a.log.Warn("a logical consumer that was ahead may skip changes", "error", err)
			}
		}
	case ha.Bootstrap:
		err = a.bootstrap(ctx)
	case ha.Start:
		if err := slots.Evict(a.server); err != nil {
			a.log.Warn("cannot remove the copy of a logical slot", "error", err)
		}
		err = a.server.Start(ctx, job.Setup, job.AsPrimary)
		a.archiveIfFollowing(job.Setup)
	case ha.Configure:
		ctx, cancel := context.WithTimeout(ctx, configureTimeout)
		defer cancel()
		err = a.server.Configure(ctx, job.Setup)
		a.archiveIfFollowing(job.Setup)
	case ha.Trim:
		if err = slots.DropPast(a.dir, job.After.LSN); err == nil {
			err = a.repairer.Trim(ctx, job.After, job.History)
		}
	case ha.Rewind:
		err = a.repairer.Rewind(ctx, job.From, job.Source, job.Fork)
	case ha.Clone:
		err = a.clone(ctx, job)
	case ha.DiscardOld:
		err = a.repairer.DiscardOld(ctx)
	}
	return data, err
}

// archiveIfFollowing relies on a standby getting an upstream only if its WAL fits that server's.
func (a *agent) archiveIfFollowing(setup pgstate.Setup) {
	if setup.Upstream.Name != "" {
		a.repairer.ArchiveLeftovers(a.ctx)
	}
}

func (a *agent) inspect(ctx context.Context) (pgstate.Data, error) {
	postmaster, err := procs.Postmaster(a.dir.Path())
	if err != nil {
		return pgstate.Data{}, err
	}
	if postmaster == nil {
		return a.dir.Inspect(ctx)
	}
	postmaster.Close()
	return a.dir.Describe(ctx)
}

func (a *agent) tendSavedWAL() {
	for ok := true; ok; ok = clock.Sleep(a.ctx, time.Hour) {
		if err := a.repairer.TendSavedWAL(a.ctx); err != nil && a.ctx.Err() == nil {
			a.log.Warn("cannot archive or prune saved WAL", "error", err)
		}
	}
}
