// Package guard stops PostgreSQL at a deadline, whatever becomes of the agent.
//
// The guard is a small process that is the postmaster's parent and outlives
// the agent. It decides nothing: the agent's Client tells it the deadline.
package guard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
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
	// The agent's packages left garbage as they were initialised, and the guard makes too little to set off a collection.
	debug.FreeOSMemory()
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

func listen(runDir, dataDir string) (*net.UnixListener, error) {
	dir, err := os.Open(runDir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	addr := socketAddr(dir, dataDir)
	_ = os.Remove(addr.Name) // a dead guard's; any other trouble shows below
	listener, err := net.ListenUnix(network, addr)
	if err != nil {
		return nil, fmt.Errorf("listen in %s: %w", runDir, err)
	}
	return listener, os.Chmod(addr.Name, 0o600)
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

// currentDeadline keeps the previous agent's deadline until a new agent sets one.
func (g *guard) currentDeadline() mono.Instant {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.readCell()
	return g.deadline
}

func (g *guard) readCell() {
	if g.cell == nil {
		return
	}
	if told := g.cell.load(); told != untold {
		g.deadline = told
	}
}

func (g *guard) accept(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			time.Sleep(lookEvery) // out of descriptors or memory
			continue
		}
		if err := g.attach(conn); err != nil {
			g.log.act("accept an agent", err)
			_ = conn.Close()
			continue
		}
		go g.serve(conn)
	}
}

// attach takes the agent's cell. Agents attach in turn, so the newest one's stays.
func (g *guard) attach(conn *net.UnixConn) error {
	if _, err := peerPid(conn); err != nil {
		return err
	}
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, len(lookAtDeadline)), control)
	if err != nil {
		return err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) != 1 {
		return errors.New("it sent no deadline")
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) == 0 {
		return errors.New("it sent no deadline")
	}
	defer func() { _ = unix.Close(fds[0]) }()
	cell, err := mapCell(fds[0])
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.readCell()
	g.cell = cell
	g.enforcer.poke()
	return nil
}

// serve never waits for the loop, so a start that hangs delays no announcement.
func (g *guard) serve(conn *net.UnixConn) {
	g.agents.Add(1)
	g.attached.Store(true)
	defer func() {
		_ = conn.Close()
		g.enforcer.poke()
		g.agents.Add(-1)
		g.tasks <- func() {} // has the loop count again
	}()
	for packet := make([]byte, maxMessage); ; {
		var req request
		if n, err := conn.Read(packet); err != nil || json.Unmarshal(packet[:n], &req) != nil {
			return
		}
		if req.ID == 0 {
			g.enforcer.poke()
			continue
		}
		go g.respond(conn, req)
	}
}

func (g *guard) respond(conn *net.UnixConn, req request) {
	answered := make(chan reply, 1)
	g.tasks <- func() { answered <- g.answer(req) }
	rep := <-answered
	rep.ID = req.ID
	if json.NewEncoder(conn).Encode(rep) != nil {
		_ = conn.Close() // which ends serve
	}
}

func (g *guard) answer(req request) reply {
	g.reap()
	if req.Start == nil {
		return g.lastExit
	}
	if g.child != 0 {
		return reply{Error: fmt.Sprintf("it is already running as process %d", g.child)}
	}
	g.clearing.Wait()
	g.reap()
	pid, err := syscall.ForkExec(req.Start.Path, append([]string{req.Start.Path}, req.Start.Args...), &syscall.ProcAttr{
		Dir: g.dataDir, Env: req.Start.Env, Files: []uintptr{0, 1, 2},
		// In the guard's session, a suspended postmaster would be resumed by the guard's death.
		Sys: &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGQUIT},
	})
	if err != nil {
		return reply{Error: fmt.Sprintf("run %s in %s: %v", req.Start.Path, g.dataDir, err)}
	}
	g.child = pid
	g.enforcer.poke()
	return reply{Pid: pid}
}

func (g *guard) reap() {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if pid == g.child {
			g.child, g.lastExit = 0, reply{Pid: pid, Status: status}
			g.clearRemains()
		}
	}
}

// clearRemains kills backends that outlive their postmaster, which would go on committing.
func (g *guard) clearRemains() {
	g.clearing.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), killPatience)
		defer cancel()
		if err := procs.KillRemains(ctx, g.dataDir, os.Getpid()); err != nil {
			g.log.act("kill what the postmaster left", err)
		}
	})
}

// watchAdopted does for a postmaster that something else started what reap does for a child.
func (g *guard) watchAdopted() {
	for ; ; time.Sleep(lookEvery) {
		postmaster, _ := procs.Postmaster(g.dataDir) // tried again shortly
		if postmaster == nil {
			continue
		}
		<-postmaster.Exited()
		postmaster.Close()
		g.tasks <- func() {
			g.reap()
			if g.child == 0 && g.lastExit.Pid != postmaster.Pid {
				g.clearRemains()
			}
		}
	}
}
