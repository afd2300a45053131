package pgtest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pgbaton/pgbaton/internal/pginstall"
)

// outputFlags name places in go's build directory, which only its owner may enter.
var outputFlags = []string{"-test.testlogfile", "-test.coverprofile", "-test.gocoverdir"}

// Main runs the tests and exits; call it from TestMain. PostgreSQL refuses
// root, so for root it runs them in a copy of the binary as another user.
func Main(m *testing.M) {
	user, err := pginstall.Unprivileged()
	if err == nil && user == nil {
		os.Exit(m.Run())
	}
	if err == nil {
		err = rerunAs(user)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "tests as an unprivileged user:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func rerunAs(user *syscall.Credential) error {
	// Short, since the paths of unix sockets below it are limited.
	home, err := os.MkdirTemp("/tmp", "pgt")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(home) }()
	binary := filepath.Join(home, filepath.Base(os.Args[0]))
	if err := copyFile("/proc/self/exe", binary); err != nil {
		return err
	}
	if err := errors.Join(os.Chmod(binary, 0o755), os.Chown(home, int(user.Uid), int(user.Gid))); err != nil {
		return err
	}

	args := slices.Clone(os.Args[1:])
	outputs := map[string]string{}
	for i, arg := range args {
		flag, wanted, _ := strings.Cut(arg, "=")
		switch {
		case flag == "-test.gocoverdir":
			args[i] = flag + "=" + home
		case slices.Contains(outputFlags, flag):
			written := filepath.Join(home, flag[1:])
			args[i], outputs[written] = flag+"="+written, wanted
		}
	}

	cmd := exec.Command(binary, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), "HOME="+home, "TMPDIR="+home, "GOTMPDIR="+home)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user, Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // the parent-death signal follows the thread
	if err := cmd.Run(); err != nil {
		return err
	}
	for written, wanted := range outputs {
		if err := copyFile(written, wanted); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

func copyFile(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, content, 0o644)
}
