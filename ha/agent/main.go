package agent

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/logging"
	"github.com/pgbaton/pgbaton/internal/pidone"
)

// Main runs the agent as a process, with the configuration at path.
func Main(path string) error {
	if os.Getpid() == 1 {
		status, err := pidone.Supervise()
		if err == nil {
			os.Exit(status)
		}
		return err
	}
	exits, reloads := watchSignals()
	environ := os.Environ()
	load := func() (*config.Local, error) { return config.Load(path, environ) }
	local, err := load()
	if err != nil {
		return err
	}
	log := logging.New(local.Log)
	defer logging.Flush()
	for _, warning := range local.Warnings {
		log.Warn(warning)
	}
	a := &agent{load: announcingReload(load), log: log}
	a.local.Store(local)
	return a.run(exits, reloads)
}

// watchSignals turns SIGTERM and SIGINT into a shutdown, SIGUSR2 into an exit
// that leaves PostgreSQL to the next run, and SIGHUP into a reload.
func watchSignals() (<-chan ha.ExitAsked, <-chan os.Signal) {
	signals, reloads := make(chan os.Signal, 1), make(chan os.Signal, 1)
	// With SIGPIPE caught, a closed log pipe does not end the agent.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR2)
	signal.Notify(reloads, syscall.SIGHUP)
	exits := make(chan ha.ExitAsked, 1)
	go func() {
		for received := range signals {
			serviceManager().Stopping()
			exits <- ha.ExitAsked{KeepPostgres: received == syscall.SIGUSR2}
		}
	}()
	return exits, reloads
}
