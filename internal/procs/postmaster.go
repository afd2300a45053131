package procs

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// lockFile returns the lines of a PostgreSQL lock file and the pid in it, if any.
func lockFile(path string) (pid int, lines []string) {
	content, _ := os.ReadFile(path)
	lines = strings.Split(string(content), "\n")
	pid, _ = strconv.Atoi(lines[0])
	return pid, lines
}

// Postmaster returns the living postmaster of a data directory, or nil.
func Postmaster(dataDir string) (*Process, error) {
	s := serverOn(dataDir)
	pid, _ := lockFile(filepath.Join(dataDir, "postmaster.pid"))
	if p, err := s.openPostmaster(pid); p != nil || err != nil {
		return p, err
	}
	all, err := table()
	for _, e := range all {
		if s.isPostmaster(e) {
			if p, err := s.openPostmaster(e.pid); p != nil || err != nil {
				return p, err
			}
		}
	}
	return nil, err
}

func (s server) openPostmaster(pid int) (*Process, error) {
	is := func() bool {
		e, ok := lookUp(pid)
		return ok && s.isPostmaster(e)
	}
	if !is() {
		return nil, nil
	}
	p, err := Open(pid)
	if errors.Is(err, syscall.ESRCH) {
		return nil, nil
	}
	if err == nil && !is() { // the pid changed hands before it was opened
		p.Close()
		return nil, nil
	}
	return p, err
}

// ClearStaleLocks removes the lock files of a dead server whose pid is still
// taken, by its zombie or a stranger. PostgreSQL would refuse to start on them.
func ClearStaleLocks(dataDir string) error {
	const portLine, socketDirLine = 3, 4
	path := filepath.Join(dataDir, "postmaster.pid")
	pid, lines := lockFile(path)
	if pid <= 0 || syscall.Kill(pid, 0) != nil {
		return nil
	}
	s := serverOn(dataDir)
	if e, lives := lookUp(pid); lives && !e.forked && (strings.HasPrefix(e.name, "post") || s.runsProgram(e)) {
		return nil // too like a postmaster to overrule PostgreSQL's own check
	}
	if members, err := s.members(); err != nil || len(members) > 0 {
		return err
	}
	if len(lines) > socketDirLine {
		socketLock := filepath.Join(lines[socketDirLine], ".s.PGSQL."+strings.TrimSpace(lines[portLine])+".lock")
		if holder, _ := lockFile(socketLock); holder == pid {
			if err := os.Remove(socketLock); err != nil {
				return err
			}
		}
	}
	return os.Remove(path)
}
