// Package pidone does the work of process 1 in a container.
//
// The agent runs as its child: a process that waits for every orphan would also
// take the exit statuses of the programs that it runs itself.
package pidone

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// Supervise runs this program again, passes signals on to it and reaps orphans.
// It returns the program's exit status, as a shell would give it. After SIGUSR2
// it starts the program anew, since PostgreSQL would not outlive process 1.
func Supervise() (status int, err error) {
	program, err := os.Executable()
	if err != nil {
		return 0, fmt.Errorf("cannot find this program: %w; mount /proc in the container", err)
	}
	signals, children := make(chan os.Signal, 8), make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR2)
	signal.Notify(children, syscall.SIGCHLD)
	for {
		agent, err := syscall.ForkExec(program, os.Args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
		if err != nil {
			return 0, fmt.Errorf("cannot run %s: %w", program, err)
		}
		ended, again := attend(agent, signals, children)
		if ended.Signaled() && (ended.Signal() == syscall.SIGHUP || ended.Signal() == syscall.SIGUSR2) {
			continue // it came before the agent could catch it
		}
		if ended.Signaled() {
			return 128 + int(ended.Signal()), nil
		}
		if !again || ended.ExitStatus() != 0 {
			return ended.ExitStatus(), nil
		}
	}
}

// attend returns how the agent ended, and whether it had been asked to restart.
func attend(agent int, signals, children <-chan os.Signal) (ended syscall.WaitStatus, again bool) {
	for {
		select {
		case received := <-signals:
			if received != syscall.SIGHUP {
				again = received == syscall.SIGUSR2
			}
			_ = syscall.Kill(agent, received.(syscall.Signal)) // it is ours until it is reaped
		case <-children:
			for {
				pid, _ := syscall.Wait4(-1, &ended, syscall.WNOHANG, nil)
				if pid == agent {
					return ended, again
				}
				if pid <= 0 {
					break
				}
			}
		}
	}
}
