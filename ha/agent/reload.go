package agent

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/logging"
)

var reloading sync.Mutex

// Local implements api.Node.
func (a *agent) Local() *config.Local { return a.local.Load() }

// Reload implements api.Node.
func (a *agent) Reload() error {
	reloading.Lock()
	defer reloading.Unlock()
	local, err := a.load()
	if err == nil {
		err = cmp.Or(needsAgentRestart(a.Local(), local), api.CheckTLS(local))
	}
	if err == nil {
		err = a.rest.reload(local.REST)
	}
	if err != nil {
		a.log.Error("the configuration was not reloaded, and the old one stays in force", "error", err)
		return err
	}
	logging.Reconfigure(local.Log)
	a.store.Reconfigure(local.Etcd)
	a.log.Info("reloaded the configuration")
	for _, warning := range local.Warnings {
		a.log.Warn(warning)
	}
	a.send(func() ha.Event {
		a.local.Store(local)
		a.reloads++
		a.applyConfig()
		if a.stored.View == nil {
			return ha.Tick{}
		}
		return a.takeIn(a.stored)
	})
	a.catchUp(a.ctx)
	return nil
}

// needsAgentRestart fails for a change to what the running agent is bound to.
func needsAgentRestart(old, changed *config.Local) error {
	bound := func(l *config.Local) [][2]any {
		postgres := l.PostgreSQL(nil)
		return [][2]any{
			{"name", l.Name}, {"scope", l.Scope}, {"namespace", l.Namespace},
			{"postgresql.data_dir", postgres.DataDir}, {"postgresql.config_dir", postgres.ConfigDir},
			{"postgresql.bin_dir", postgres.BinDir}, {"postgresql.bin_name", postgres.BinNames},
		}
	}
	before := bound(old)
	for i, setting := range bound(changed) {
		if !reflect.DeepEqual(setting, before[i]) {
			return fmt.Errorf("%s cannot change while the agent runs; send it SIGUSR2 and start it again, which leaves PostgreSQL running", setting[0])
		}
	}
	return nil
}

// applyConfig runs in the loop, after the local or the dynamic configuration has changed.
func (a *agent) applyConfig() {
	a.pgConfig.Store(new(a.Local().PostgreSQL(a.dynamic)))
	a.server.SetConfig(a.postgresConfig())
	a.reconfigured = true
}

// updateOptions runs in the loop, and reports whether the rules have new options to hear of.
func (a *agent) updateOptions() bool {
	if !a.reconfigured && *a.cannotLead.Load() == a.options.CannotLead {
		return false
	}
	old := a.options
	a.options, a.reconfigured = a.nodeOptions(), false
	return a.options != old
}

func (a *agent) nodeOptions() ha.Options {
	local, postgres := a.Local(), a.pgConfig.Load()
	options := ha.Options{
		Name: local.Name, APIURL: local.REST.URL, ConnURL: postgres.ConnURL, Run: a.options.Run, Revision: a.reloads,
		Tags: local.Tags, MayBootstrap: local.Bootstrap != nil, StateDir: a.options.StateDir,
		PrePromote: postgres.PrePromote != nil, BeforeStop: postgres.BeforeStop != nil, NeedsWatchdog: local.Watchdog.Required,
		CustomBootstrap: local.Bootstrap != nil && local.Bootstrap.Method.Command != nil,
		RestoresAlone:   slices.ContainsFunc(postgres.Methods, func(m config.Method) bool { return m.NoLeader }),
		Pools:           poolOptions(&local.PgBouncer),
	}
	if reason := a.cannotLead.Load(); reason != nil {
		options.CannotLead = *reason
	}
	return options
}
