// Package guard stops PostgreSQL at a deadline, whatever becomes of the agent.
//
// The guard is a small process that is the postmaster's parent and outlives
// the agent. It decides nothing: the agent's Client tells it the deadline.
package guard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/procs"
)

// Command is the first argument that makes the binary run Main.
const Command = "guard"

const (
	readyFd       = 3 // a pipe that the guard closes once it listens
	lookEvery     = 250 * time.Millisecond
	killPatience  = 5 * time.Second
	agentPatience = 10 * time.Second // for the agent that spawned the guard to connect
)

type guard struct {
	dataDir  string
	log      *backgroundLog
	enforcer *enforcer
	tasks    chan func() // run by the loop
	agents   atomic.Int32
	attached atomic.Bool // whether any agent ever was

	mu       sync.Mutex
	cell     *cell
	deadline mono.Instant

	// The rest belongs to the loop.
	child    int
	lastExit reply
	clearing sync.WaitGroup
}

// Main is the guard process. Its arguments come from Connect.
func Main(args []string) error {
	if len(args) != 3 {
		return errors.New("the guard is started by the agent, not by hand")
	}
	grace, err := time.ParseDuration(args[2])
	if err != nil {
		return fmt.Errorf("grace period: %w", err)
	}
	// The parent-death signal is sent when the thread that forked ends.
	runtime.LockOSThread()
	syscall.CloseOnExec(readyFd)
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	// Caught rather than ignored, because PostgreSQL would inherit being ignored.
	children, stops := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	signal.Notify(stops, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGTSTP)

	g := &guard{
		dataDir: args[0], deadline: untold, tasks: make(chan func()),
		log: &backgroundLog{to: hclog.New(&hclog.LoggerOptions{Name: Command})},
	}
	defer g.log.flush()
	g.enforcer = &enforcer{dataDir: g.dataDir, grace: grace, log: g.log, deadline: g.currentDeadline, wake: make(chan struct{}, 1)}
	listener, err := listen(args[1], g.dataDir)
	if err != nil {
		return err
	}
	_ = syscall.Close(readyFd)
	go g.enforcer.run(context.Background())
	go g.accept(listener)
	go g.watchAdopted()
	g.loop(children, stops)
	return nil
}

func (g *guard) loop(children, stops <-chan os.Signal) {
	for began := time.Now(); ; {
		var look <-chan time.Time
		if g.agents.Load() == 0 {
			look = time.After(lookEvery)
		}
		select {
		case task := <-g.tasks:
			task()
		case <-children:
			g.reap()
		case <-stops:
			if g.hasNoServer() {
				return
			}
		case <-look:
			if (g.attached.Load() || time.Since(began) > agentPatience) && g.hasNoServer() && g.agents.Load() == 0 {
				return
			}
		}
	}
}

func (g *guard) hasNoServer() bool {
	if g.child != 0 {
		return false
	}
	census, err := procs.Count(g.dataDir)
	return err == nil && census.Total == 0
}
