package agent

import (
	"path/filepath"
	"sync"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/systemd"
	"github.com/pgbaton/pgbaton/internal/watchdog"
)

var serviceManager = sync.OnceValue(systemd.New)

// joinHost sets up what the agent owes to its machine, and returns what undoes that.
func (a *agent) joinHost() (leave func()) {
	a.watchers = append(a.watchers, func(s *api.Snapshot) { serviceManager().Turn(s.Member.Agent.Doing) })
	return a.keepWatchdog(watchdog.New(watchdog.Linux{}, filepath.Join(a.dir.StateDir(), "watchdog-armed"), a.log))
}

// announcingReload tells systemd of each reload that uses load, and of its end.
func announcingReload(load func() (*config.Local, error)) func() (*config.Local, error) {
	return func() (*config.Local, error) {
		serviceManager().Reloading()
		go func() {
			reloading.Lock()
			defer reloading.Unlock()
			serviceManager().Reloaded()
		}()
		return load()
	}
}
