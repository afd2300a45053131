package lab

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// A scratch is a temporary directory with a janitor: a process that removes it
// when a pipe closes, as it does even if this program is killed.
type scratch struct {
	dir      string
	janitor  *exec.Cmd
	lifeline io.Closer
}

// The retries outlast processes that are still dying.
const janitorScript = `cat; for try in 1 2 3 4 5; do rm -rf -- "$1" && exit; sleep 1; done; exit 1`

func newScratch(prefix string) (*scratch, error) {
	dir, err := os.MkdirTemp("", prefix)
	if err != nil {
		return nil, err
	}
	s := &scratch{dir: dir, janitor: exec.Command("sh", "-c", janitorScript, "janitor", dir)}
	s.janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if s.lifeline, err = s.janitor.StdinPipe(); err == nil {
		err = errors.Join(os.Chmod(dir, 0o755), s.janitor.Start())
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return s, nil
}

func (s *scratch) remove() error {
	if err := errors.Join(s.lifeline.Close(), s.janitor.Wait()); err != nil {
		return fmt.Errorf("removing %s: %w", s.dir, err)
	}
	return nil
}
