package agent

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/scripts"
	"github.com/pgbaton/pgbaton/rewind"
)

// onStopPatience is how long the exit waits, since a container or a service ends with the agent.
const onStopPatience = 3 * scripts.LeastRunTime

// startCallbacks returns what to call once the loop has ended.
func (a *agent) startCallbacks() (finish func()) {
	changes, reloads := scripts.NewLane(a.ctx, a.log, scripts.LeastRunTime), scripts.NewLane(a.ctx, a.log, scripts.LeastRunTime)
	var (
		told scripts.Told
		last scripts.Call
	)
	a.watchers = append(a.watchers, func(snapshot *api.Snapshot) {
		var call scripts.Call
		told, call = told.Next(sightOf(snapshot, a.reloads))
		if command := a.pgConfig.Load().Callbacks[string(call.Action)]; command != nil {
			script := scripts.Script{
				Name: fmt.Sprint(call.Action, " ", call.Role), Outlives: true,
				Command: slices.Concat(command, []string{string(call.Action), string(call.Role), snapshot.Scope}),
			}
			if call.Action == scripts.OnReload {
				reloads.Add(script)
			} else {
				changes.Add(script)
				last = call
			}
		}
	})
	return func() {
		if last.Action == scripts.OnStop {
			changes.Wait(onStopPatience)
		}
	}
}

func sightOf(snapshot *api.Snapshot, reloads int64) scripts.Sight {
	status, view := &snapshot.Status, snapshot.View
	sight := scripts.Sight{
		Role: status.Role, State: status.State, Postgres: status.Postgres.State,
		Leads: snapshot.At < status.LeadsUntil, Paused: snapshot.Member.Paused, Unsure: view == nil,
	}
	if view != nil {
		sight.Config = [2]int64{reloads, view.Version.Config}
		// A standby leader gives up the lead on its way to being promoted.
		record := view.Record
		sight.Unsure = record != nil && record.Kind == cluster.StandbyCluster && !view.Settings.Remote.On &&
			record.Leader.Name == snapshot.Member.Name
	}
	return sight
}

func (a *agent) runHook(ctx context.Context, hook ha.Hook) error {
	postgres := a.pgConfig.Load()
	command, limit, setting := postgres.BeforeStop, postgres.CtlTimeout, "pg_ctl_timeout"
	if hook == ha.PrePromote {
		command, limit, setting = postgres.PrePromote, a.Snapshot().View.Settings.TTL, "ttl"
	}
	if command == nil {
		return nil // a reload has just removed the script
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it ran for longer than %s, which is %v", setting, limit))
	defer cancel()
	err := scripts.Script{Name: fmt.Sprint(hook, " on ", postgres.Name), Command: command}.Run(ctx, a.log)
	if err != nil {
		a.log.Warn(err.Error())
	}
	return err
}

func (a *agent) bootstrap(ctx context.Context) error {
	return a.server.Bootstrap(ctx, a.Local().Bootstrap)
}

func (a *agent) clone(ctx context.Context, job ha.Clone) error {
	return a.repairer.Clone(ctx, rewind.Order{
		From: job.From, SystemID: a.Snapshot().View.SystemID, ByOperator: job.Ordered, AfterFailedRewind: job.AfterFailedRewind,
	})
}
