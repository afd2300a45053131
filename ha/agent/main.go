package agent

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/logging"
)

// Main runs the agent as a process, with the configuration at path.
func Main(path string) error {
	local, err := config.Load(path, os.Environ())
	if err != nil {
		return err
	}
	log := logging.New(local.Log)
	defer logging.Flush()
	for _, warning := range local.Warnings {
		log.Warn(warning)
	}
	return Run(local, log, exitSignals(log))
}

// exitSignals turns SIGTERM and SIGINT into a shutdown, and SIGUSR2 into an
// exit that leaves PostgreSQL to the next run.
func exitSignals(log hclog.Logger) <-chan ha.ExitAsked {
	signals := make(chan os.Signal, 1)
	// With SIGPIPE caught, a closed log pipe does not end the agent.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR2, syscall.SIGHUP)
	exits := make(chan ha.ExitAsked, 1)
	go func() {
		for received := range signals {
			if received == syscall.SIGHUP {
				log.Warn("SIGHUP does not reload the configuration file: send SIGUSR2 and start the agent again, which leaves PostgreSQL running")
				continue
			}
			exits <- ha.ExitAsked{KeepPostgres: received == syscall.SIGUSR2}
		}
	}()
	return exits
}
