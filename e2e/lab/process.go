package lab

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// A Process is a live process of a host.
type Process struct {
	// Args are the command line, or the title that PostgreSQL puts there.
	Args []string

	pid, parent       int
	name              string
	agent, postmaster bool
}

// A Target picks some of a host's processes.
type Target struct {
	name    string
	matches func(Process) bool
}

func (t Target) String() string { return t.name }

// The usual targets.
var (
	Everything = Target{"every process", func(Process) bool { return true }}
	Agent      = Target{"the agent", func(p Process) bool { return p.agent }}
	Guard      = Target{"the guard", func(p Process) bool { return len(p.Args) > 1 && p.Args[1] == "guard" }}
	Postmaster = Target{"the postmaster", func(p Process) bool { return p.postmaster }}
	PostgreSQL = Target{"PostgreSQL", func(p Process) bool { return p.name == "postgres" }}
)

// Backend picks the PostgreSQL processes whose title contains text, such as "walwriter".
func Backend(text string) Target {
	return Target{"PostgreSQL's " + text, func(p Process) bool {
		return p.name == "postgres" && !p.postmaster && strings.Contains(strings.Join(p.Args, " "), text)
	}}
}

// Program picks the processes of a program, such as "pg_rewind".
func Program(name string) Target { return Target{name, func(p Process) bool { return p.name == name }} }

// Processes returns the host's processes that match any of the targets.
func (h *Host) Processes(targets ...Target) ([]Process, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	namespace, err := os.Readlink(h.proc("ns", "pid"))
	if err != nil {
		return nil, err
	}
	var found []Process
	for _, proc := range all {
		if proc.PID == h.init.Process.Pid || pidNamespace(proc.PID) != namespace {
			continue
		}
		stat, statErr := proc.Stat()
		args, argsErr := proc.CmdLine()
		if statErr != nil || argsErr != nil || stat.State == "Z" {
			continue // it has just ended
		}
		found = append(found, Process{
			Args: args, pid: proc.PID, parent: stat.PPID, name: stat.Comm,
			agent: h.Agent.Running() && proc.PID == h.Agent.cmd.Process.Pid,
		})
	}
	for i, p := range found {
		// A new child has its parent's command line until it sets its title.
		isChild := slices.ContainsFunc(found, func(q Process) bool { return q.pid == p.parent && q.name == p.name })
		found[i].postmaster = p.name == "postgres" && !isChild && len(p.Args) > 0 && !strings.HasPrefix(p.Args[0], "postgres:")
	}
	return slices.DeleteFunc(found, func(p Process) bool {
		return !slices.ContainsFunc(targets, func(t Target) bool { return t.matches(p) })
	}), nil
}

func pidNamespace(pid int) string {
	namespace, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", pid))
	return namespace
}

// Signal sends a signal to the targets' processes. It fails if there are none.
func (h *Host) Signal(signal syscall.Signal, targets ...Target) error {
	h.note("%s to %v", unix.SignalName(signal), targets)
	_, err := h.signalAll(signal, targets)
	return err
}

// Freeze suspends the targets, and any children that they were just starting.
func (h *Host) Freeze(targets ...Target) error {
	h.note("freezing %v", targets)
	frozen, err := h.freeze(targets)
	h.frozen = append(h.frozen, frozen...)
	return err
}

func (h *Host) freeze(targets []Target) ([]Process, error) {
	var before []Process
	for {
		frozen, err := h.signalAll(syscall.SIGSTOP, targets)
		if errors.Is(err, ErrNoProcess) && before != nil {
			return nil, nil
		}
		if err != nil || slices.EqualFunc(frozen, before, func(p, q Process) bool { return p.pid == q.pid }) {
			return frozen, err
		}
		before = frozen
	}
}

// Thaw resumes what Freeze suspended, and not what a guard may have.
func (h *Host) Thaw() error {
	frozen := h.frozen
	if h.frozen = nil; len(frozen) > 0 {
		h.note("thawing")
	}
	return h.send(syscall.SIGCONT, frozen)
}

// Kill kills the targets at one stroke: none of them sees another die.
func (h *Host) Kill(targets ...Target) error {
	h.note("killing %v", targets)
	victims, err := h.freeze(targets)
	if err != nil {
		return err
	}
	if err := h.send(syscall.SIGKILL, victims); err != nil {
		return err
	}
	for _, job := range []*Job{h.Agent, h.etcd} {
		if job != nil && slices.ContainsFunc(victims, func(p Process) bool { return p.pid == job.cmd.Process.Pid }) {
			<-job.done
		}
	}
	return nil
}

// ErrNoProcess says that a target had no process to signal.
var ErrNoProcess = errors.New("no such process")

func (h *Host) signalAll(signal syscall.Signal, targets []Target) ([]Process, error) {
	processes, err := h.Processes(targets...)
	if err != nil {
		return nil, err
	}
	if len(processes) == 0 {
		return nil, fmt.Errorf("%v on %s: %w", targets, h, ErrNoProcess)
	}
	return processes, h.send(signal, processes)
}

func (h *Host) send(signal syscall.Signal, processes []Process) error {
	namespace := pidNamespace(h.init.Process.Pid)
	for _, p := range processes {
		// The handle is taken before the check, so a reused ID is never signalled.
		handle, err := os.FindProcess(p.pid)
		if err != nil {
			return err
		}
		if namespace != "" && pidNamespace(p.pid) == namespace {
			err = handle.Signal(signal)
		}
		_ = handle.Release()
		if err != nil && !errors.Is(err, os.ErrProcessDone) {
			return err
		}
	}
	return nil
}
