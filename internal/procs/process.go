// Package procs finds and stops the processes of the PostgreSQL server on one
// data directory. It works through /proc, so it needs neither SQL nor a disk
// write, and serves when the server or its disk hangs.
package procs

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Process is a handle that keeps naming one process even if its pid is reused.
type Process struct {
	Pid    int
	file   *os.File
	pidfd  syscall.RawConn
	exited chan struct{}
}

// Open returns a handle on a process. The error wraps ESRCH if there is none.
func Open(pid int) (*Process, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, fmt.Errorf("open process %d: %w", pid, err)
	}
	_ = unix.SetNonblock(fd, true) // fails only for a bad descriptor
	p := &Process{Pid: pid, file: os.NewFile(uintptr(fd), "pidfd"), exited: make(chan struct{})}
	p.pidfd, _ = p.file.SyscallConn() // fails only for a nil file
	go func() {
		if p.pidfd.Read(hasExited) == nil {
			close(p.exited)
		}
	}()
	return p, nil
}

func hasExited(pidfd uintptr) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
		if err != unix.EINTR { //nolint:errorlint // a bare errno
			return n > 0
		}
	}
}

// Signal sends sig to the process.
func (p *Process) Signal(sig syscall.Signal) (err error) {
	if closed := p.pidfd.Control(func(fd uintptr) { err = unix.PidfdSendSignal(int(fd), sig, nil, 0) }); closed != nil {
		return closed
	}
	return err
}

// Exited is closed once the process has exited, reaped or not, unless Close came first.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Alive asks the kernel whether the process has yet to exit. It is false after Close.
func (p *Process) Alive() (alive bool) {
	_ = p.pidfd.Control(func(fd uintptr) { alive = !hasExited(fd) })
	return alive
}

// Close releases the handle and leaves the process alone.
func (p *Process) Close() { _ = p.file.Close() }
