package guard

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/pgbaton/pgbaton/internal/procs"
)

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
