package postgres

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/pgbaton/pgbaton/internal/procs"
)

// A run is the life of one postmaster.
type run struct {
	pid int
	// process is nil if the postmaster was gone before it could be opened.
	process  *procs.Process
	lockPath string
	// spent ends when nothing is left of the server but a postmaster that is about to exit.
	spent context.Context
	spend context.CancelFunc

	mu sync.Mutex
	// lockFile is postmaster.pid. Held open, it still tells how far the
	// postmaster got after it has exited and removed the file.
	lockFile *os.File
}

// lockInfo is the content of postmaster.pid, which fills in during start-up.
type lockInfo struct {
	pid                              int
	port, socketDir, address, status string
}

const (
	statusStarting = "starting"
	statusStopping = "stopping"

	wasShutDown = "PostgreSQL was shut down"
)

func parseLockFile(content []byte) lockInfo {
	var lines [8]string
	copy(lines[:], strings.Split(string(content), "\n"))
	pid, _ := strconv.Atoi(lines[0]) // Zero until it is written.
	return lockInfo{pid: pid, port: lines[3], socketDir: lines[4], address: lines[5], status: strings.TrimSpace(lines[7])}
}

func (r *run) alive() bool { return r != nil && r.process != nil && r.process.Alive() }

// info is zero until this postmaster has written its lock file.
func (r *run) info() lockInfo {
	r.mu.Lock()
	defer r.mu.Unlock()
	file := r.lockFile
	if file == nil {
		var err error
		if file, err = os.Open(r.lockPath); err != nil {
			return lockInfo{}
		}
	}
	var buffer [4096]byte
	n, _ := file.ReadAt(buffer[:], 0) // A short read is the normal case.
	info := parseLockFile(buffer[:n])
	if info.pid == r.pid {
		r.lockFile = file
		return info
	}
	if r.lockFile == nil {
		_ = file.Close()
	}
	return lockInfo{}
}

// awaitLockFile also waits out the time in which a signal would kill the
// postmaster for want of a handler.
func (r *run) awaitLockFile(ctx context.Context) error {
	return Poll(ctx, func() (bool, error) {
		if r.info().pid != 0 {
			return true, nil
		}
		if !r.alive() {
			return false, ErrNotRunning
		}
		return false, nil
	})
}

func (r *run) release() {
	if r.process != nil {
		r.process.Close()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lockFile != nil {
		_ = r.lockFile.Close()
		r.lockFile = nil
	}
}

// stoppedState is what is known while no postmaster runs.
type stoppedState struct {
	// swept says that no process is left of the server whose lock file, if
	// there is one, names sweptPid.
	swept    bool
	sweptPid int

	detail       string
	childCrashed bool
}

func (s *Server) lockPath() string { return filepath.Join(s.dir.Path(), "postmaster.pid") }

// track makes a postmaster the current one. The caller holds s.tracking.
func (s *Server) track(pid int, process *procs.Process) *run {
	r := &run{pid: pid, process: process, lockPath: s.lockPath()}
	r.spent, r.spend = context.WithCancel(context.Background())
	s.stopped = stoppedState{}
	s.run.Store(r)
	s.Changed()
	go func() {
		if process != nil {
			_ = r.awaitLockFile(s.life) // An early exit is reported just below.
			select {
			case <-process.Exited():
			case <-r.spent.Done():
			case <-s.life.Done():
				r.release()
			}
		}
		if s.onExit != nil && s.life.Err() == nil {
			s.onExit()
		}
	}()
	return r
}

// current returns the live postmaster, whoever started it. It returns nil only
// once no process of the server is left.
func (s *Server) current(ctx context.Context) (*run, stoppedState, error) {
	if r := s.run.Load(); r.alive() {
		return r, stoppedState{}, nil
	}
	if err := s.tracking.Acquire(ctx, 1); err != nil {
		return nil, stoppedState{}, err
	}
	defer s.tracking.Release(1)
	r, err := s.currentLocked(ctx)
	return r, s.stopped, err
}

func (s *Server) currentLocked(ctx context.Context) (*run, error) {
	if err := s.life.Err(); err != nil {
		return nil, err
	}
	last := s.run.Load()
	if last.alive() {
		return last, nil
	}
	process, err := procs.Postmaster(s.dir.Path())
	if err != nil {
		return nil, fmt.Errorf("look for the postmaster: %w", err)
	}
	if process != nil {
		if last != nil {
			last.retire()
		}
		return s.track(process.Pid, process), nil
	}

	// A lock file with a new pid is from a postmaster that came and went
	// unseen. A negative pid is single-user mode, which has no children.
	content, _ := os.ReadFile(s.lockPath()) // Missing after a clean exit.
	lockedBy := parseLockFile(content).pid
	if !s.stopped.swept || lockedBy > 0 && lockedBy != s.stopped.sweptPid {
		// The log collector is spared, to write down why the server ended.
		const noSubreaper = -1
		if err := procs.KillRemains(ctx, s.dir.Path(), noSubreaper); err != nil {
			return nil, fmt.Errorf("end the processes that outlived the postmaster: %w", err)
		}
		s.stopped.swept, s.stopped.sweptPid = true, lockedBy
	}
	if last != nil {
		s.stopped.detail, s.stopped.childCrashed = s.explainExit(ctx, last, lockedBy == last.pid)
		s.run.Store(nil)
		last.retire()
	}
	return nil, nil
}

// retire releases an ended run, once its watcher has been told of the exit.
func (r *run) retire() {
	go func() {
		if r.process != nil {
			<-r.process.Exited()
		}
		r.release()
	}()
}

func (s *Server) running(ctx context.Context) (*run, error) {
	r, stopped, err := s.current(ctx)
	switch {
	case err != nil || r != nil:
		return r, err
	case stopped.detail != "":
		return nil, fmt.Errorf("%w: %s", ErrNotRunning, stopped.detail)
	}
	return nil, ErrNotRunning
}

// exitStatusPatience bounds the wait for the launcher to reap the postmaster.
const exitStatusPatience = 100 * time.Millisecond

// explainExit says how a run ended. The exit code is 1 for a bad configuration
// and for a crashed child alike, but the postmaster writes a status into its
// lock file only after accepting its configuration, port and pg_hba.conf.
func (s *Server) explainExit(ctx context.Context, r *run, lockFileLeft bool) (detail string, childCrashed bool) {
	statusCtx, cancel := context.WithTimeout(ctx, exitStatusPatience)
	defer cancel()
	exit, known := s.launcher.ExitStatus(statusCtx, r.pid)
	switch status := r.info().status; {
	case known && exit.Signaled():
		return fmt.Sprintf("the postmaster was ended by signal %d (%s)", exit.Signal(), exit.Signal()), false
	case !known && lockFileLeft:
		return "the postmaster was killed", false
	case status == statusStopping, known && exit.ExitStatus() == 0:
		return wasShutDown, false
	case status == "":
		return "PostgreSQL did not start: " + s.explainFailedStart(ctx), false
	case status == statusStarting:
		return "PostgreSQL failed during recovery; its log has the cause", true
	}
	return "a PostgreSQL process crashed; its log has the cause", true
}

func (s *Server) explainFailedStart(ctx context.Context) string {
	s.verdicts.forget() // A library or a certificate may have gone since.
	c := s.config.Load()
	if err := portFree(c); err != nil {
		return err.Error()
	}
	args := append([]string{"-C", "port"}, s.arguments(c, commandLineSettings(c))...)
	if out, err := s.bin().Command(ctx, "postgres", args...).CombinedOutput(); err != nil && len(out) > 0 {
		return strings.Join(strings.Fields(string(out)), " ")
	}
	return "check pg_hba.conf, the SSL files, the preloaded libraries and the socket directory; its log has the cause"
}
