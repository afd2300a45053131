package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/guard"
	"github.com/pgbaton/pgbaton/internal/nodestate"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/rewind"
)

// run is the agent of one node. It returns after a request on exits has been
// carried out, or with the reason why the node cannot take part.
func (a *agent) run(exits <-chan ha.ExitAsked, reloads <-chan os.Signal) (err error) {
	if os.Geteuid() == 0 {
		return errors.New("pgbaton must not run as root, because PostgreSQL refuses to: " +
			"start it as the user that owns the data directory, usually postgres")
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	a.ctx, a.inbox, a.answers, a.stored = ctx, make(chan message, inboxSize), map[uint64]chan ha.Answer{}, &dcs.Snapshot{}
	local, log := a.Local(), a.log

	if err := api.CheckTLS(local); err != nil {
		return err
	}
	if a.rest, err = listenREST(local.REST); err != nil {
		return err
	}
	defer a.rest.close(a)
	if err := a.openData(); err != nil {
		return err
	}
	defer a.dir.Close()
	memory, err := a.memoryFile.Load()
	if err != nil {
		return err
	}
	if err := a.loadFallbackConfig(); err != nil {
		return err
	}
	if a.store, err = dcs.Open(dcs.Options{
		Etcd: local.Etcd, Namespace: local.Namespace, Scope: local.Scope, Name: local.Name, Log: log,
	}); err != nil {
		return err
	}
	defer a.store.Close()
	a.store.SeedConfig(a.dynamic.JSON)
	if a.guard, err = guard.Connect(ctx, guard.Options{
		DataDir: a.dir.Path(), RunDir: a.dir.StateDir(), Grace: ha.GuardGrace, Log: log,
	}); err != nil {
		return err
	}
	defer a.releaseGuard()
	a.controlPostgres()
	defer a.server.Close()
	if err := a.server.CheckPort(); err != nil {
		return err
	}

	a.options.Run, a.options.StateDir = rand.Uint64(), a.dir.StateDir()
	a.options = a.nodeOptions()
	a.node = ha.New(a.options, memory, clock.Now())
	if err := a.recallPauses(); err != nil {
		return err
	}
	a.connectPeers()
	defer a.peers.Close()
	a.publisher = newPublisher(a)
	a.takeSnapshot(ha.Decision{}, "starting")
	a.rest.serve(a)
	defer a.joinHost()()
	finishCallbacks := a.startCallbacks()
	a.startSlotKeeping()
	a.startSubscriptions()
	a.watchHandovers()

	go func() {
		for range reloads {
			_ = a.Reload() // it logs its failure
		}
	}()
	go a.watchEtcd()
	go a.keepLease()
	go a.tendSavedWAL()
	go a.publisher.run()
	err = a.loop(exits)
	a.jobs.cancel()
	if err == nil {
		a.publisher.sayGoodbye()
		finishCallbacks()
	}
	cancel()
	a.jobs.wait()
	return err
}

func (a *agent) openData() (err error) {
	// The paths are local settings, so no dynamic configuration is needed yet.
	defaults, err := config.ParseDynamic(nil)
	if err != nil {
		return err
	}
	paths := a.Local().PostgreSQL(defaults)
	a.bin = pgbin.For(paths)
	if a.dir, err = datadir.Open(paths.DataDir, a.bin, a.log); err != nil {
		return err
	}
	a.memoryFile = nodestate.File[ha.Memory](filepath.Join(a.dir.StateDir(), "memory.json"))
	a.configFile = nodestate.File[json.RawMessage](filepath.Join(a.dir.StateDir(), "config.json"))
	return nil
}

// loadFallbackConfig finds the dynamic configuration to use while etcd has
// none that can be read: the last one seen, else that of a new cluster.
func (a *agent) loadFallbackConfig() error {
	text, err := a.configFile.Load()
	switch {
	case err != nil:
		return err
	case text != nil:
	case a.Local().Bootstrap != nil:
		text = a.Local().Bootstrap.DCS
	default:
		text = dcs.DefaultConfig()
	}
	if a.dynamic, err = config.ParseDynamic(text); err != nil {
		return fmt.Errorf("%s: %w; delete the file, and it is fetched from etcd again", a.configFile, err)
	}
	a.pgConfig.Store(new(a.Local().PostgreSQL(a.dynamic)))
	return nil
}

func (a *agent) postgresConfig() config.PostgreSQL { return *a.pgConfig.Load() }

func (a *agent) controlPostgres() {
	a.server = postgres.New(postgres.Options{
		Dir: a.dir, Launcher: a.guard, Config: a.postgresConfig(), Log: a.log,
		OnExit: func() { a.post(ha.Exited{}) },
	})
	a.repairer = rewind.New(rewind.Options{
		Dir: a.dir, Bin: a.bin, Config: a.postgresConfig, Log: a.log,
		Progress: func(progress cluster.Progress) { a.progress.Store(&progress) },
	})
}

// releaseGuard leaves the guard running only if it has a server to watch.
func (a *agent) releaseGuard() {
	if snapshot := a.snapshot.Load(); snapshot != nil && snapshot.Status.Postgres.State == pgstate.Stopped {
		a.guard.Dismiss()
	} else {
		a.guard.Close()
	}
}
