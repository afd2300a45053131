package procs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	recheckEvery = 500 * time.Microsecond
	// stuckAfter is how long a signalled process may sleep in the kernel before it
	// counts as hung there. It acts on the signal before it runs its own code again.
	stuckAfter = 50 * time.Millisecond
	// suspendPatience bounds the wait for a signalled process to be given a CPU.
	suspendPatience = time.Second
	// suspensionMark follows SIGSTOP. It stays pending, visible in /proc, until
	// SIGCONT discards it: a record of who stopped the process that needs no disk.
	suspensionMark = syscall.SIGTSTP
)

// A Census counts the processes of a server.
type Census struct {
	Total     int
	Running   int // not stopped
	Suspended int // stopped by Suspend, in any process, rather than by a bare SIGSTOP
}

// Count takes a census of the server on a data directory.
func Count(dataDir string) (Census, error) {
	members, err := serverOn(dataDir).members()
	census := Census{Total: len(members)}
	for _, e := range members {
		if !e.stopped() {
			census.Running++
		}
		_, rest, _ := strings.Cut(e.read("status"), "\nShdPnd:\t")
		mask, _, _ := strings.Cut(rest, "\n")
		if pending, _ := strconv.ParseUint(mask, 16, 64); pending&(1<<(suspensionMark-1)) != 0 {
			census.Suspended++
		}
	}
	return census, err
}

func send(e entry, signals ...syscall.Signal) error {
	for _, sig := range signals {
		if err := syscall.Kill(e.pid, sig); err != nil && !errors.Is(err, syscall.ESRCH) {
			return fmt.Errorf("signal process %d (%s): %w", e.pid, e.name, err)
		}
	}
	return nil
}

// Suspend stops every process of the server until Resume.
func Suspend(dataDir string) error {
	ctx, cancel := context.WithTimeout(context.Background(), suspendPatience)
	defer cancel()
	return sweep(ctx, serverOn(dataDir).members, entry.stopped, syscall.SIGSTOP, suspensionMark)
}

// Resume lets every process of the server run again.
func Resume(dataDir string) error {
	members, err := serverOn(dataDir).members()
	for _, e := range members {
		err = errors.Join(err, send(e, syscall.SIGCONT))
	}
	return err
}

// Kill returns once no process of the server can run again. It leaves the
// shared memory, which PostgreSQL reclaims when it next starts on that directory.
func Kill(ctx context.Context, dataDir string) error {
	return sweep(ctx, serverOn(dataDir).members, entry.dead, syscall.SIGKILL)
}

// KillRemains kills what a dead postmaster left, including whatever fell to
// the subreaper with the given pid. It spares a new server on the directory,
// and the log collector, which exits once it has written the last words.
func KillRemains(ctx context.Context, dataDir string, subreaper int) error {
	s := serverOn(dataDir)
	return sweep(ctx, func() ([]entry, error) {
		all, err := table()
		succeeded := slices.ContainsFunc(all, s.isPostmaster)
		return family(all, func(e entry) bool {
			return (e.parent == subreaper || !succeeded && s.owns(e)) && !e.isLogger()
		}), err
	}, entry.dead, syscall.SIGKILL)
}

// sweep signals what find returns, waits for the effect, and looks again until
// nothing is new. A process can fork until the signal takes effect, so only a
// search begun after that is sure to see its children.
func sweep(ctx context.Context, find func() ([]entry, error), done func(entry) bool, signals ...syscall.Signal) error {
	var failures error
	seen := map[int]bool{}
	for {
		members, err := find()
		members = slices.DeleteFunc(members, func(e entry) bool { return seen[e.pid] })
		if len(members) == 0 {
			return errors.Join(failures, err)
		}
		var signalled []entry
		for _, e := range members {
			seen[e.pid] = true
			if err := send(e, signals...); err != nil {
				failures = errors.Join(failures, err)
				continue
			}
			signalled = append(signalled, e)
		}
		if err := await(ctx, signalled, done); err != nil {
			return errors.Join(failures, err)
		}
	}
}

func await(ctx context.Context, waiting []entry, done func(entry) bool) error {
	began := time.Now()
	for {
		waiting = slices.DeleteFunc(waiting, func(was entry) bool {
			e, lives := lookUp(was.pid)
			return !lives || e.started != was.started || done(e) || e.inKernel() && time.Since(began) > stuckAfter
		})
		if len(waiting) == 0 {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("process %d has yet to act on its signal: %w", waiting[0].pid, err)
		}
		time.Sleep(recheckEvery)
	}
}
