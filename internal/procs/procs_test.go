package procs

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > 30*time.Second {
			t.Fatal("gave up waiting for", what)
		}
	}
}

// newDataDir returns a symbolic link to a new standby's directory.
func newDataDir(t *testing.T) string {
	t.Parallel()
	target, dir := t.TempDir(), filepath.Join(t.TempDir(), "data")
	must(t, exec.Command(filepath.Join(pgtest.BinDir(t), "initdb"), "-N", "--no-locale", target).Run())
	must(t, os.Symlink(target, dir))
	must(t, os.WriteFile(filepath.Join(dir, "standby.signal"), nil, 0o600))
	return dir
}

// launch leaves a process unreaped until the test ends.
func launch(t *testing.T, cmd *exec.Cmd) *Process {
	must(t, cmd.Start())
	p, err := Open(cmd.Process.Pid)
	must(t, err)
	t.Cleanup(func() {
		_, _ = p.Signal(syscall.SIGQUIT), p.Signal(syscall.SIGCONT)
		_ = cmd.Wait()
		p.Close()
	})
	return p
}

func start(t *testing.T, dir string, args ...string) *Process {
	cmd := exec.Command(filepath.Join(pgtest.BinDir(t), "postgres"), append(args, "-F", "-h", "127.0.0.1", "-k", "", "-p", fmt.Sprint(pgtest.FreePort(t)), "-c", "cluster_name=a: b")...)
	cmd.Env = append(os.Environ(), "PGDATA="+dir)
	p := launch(t, cmd)
	eventually(t, "the startup process", func() bool {
		pid, _, sleeping, err := Startup(p.Pid)
		return err == nil && pid != 0 && sleeping
	})
	return p
}

func postmasterPid(t *testing.T, dir string) int {
	p, err := Postmaster(dir)
	must(t, err)
	if p == nil {
		return 0
	}
	defer p.Close()
	return p.Pid
}

func TestPostmasterIsFoundWithoutItsFiles(t *testing.T) {
	dir := newDataDir(t)
	p := start(t, dir)
	pidFile := filepath.Join(dir, "postmaster.pid")
	for i, damage := range []func() error{
		func() error { return nil },
		func() error { return os.WriteFile(pidFile, []byte(fmt.Sprintln(os.Getpid())), 0o600) },
		func() error { return os.Remove(pidFile) },
		func() error { return os.RemoveAll(Resolve(dir)) },
	} {
		must(t, damage())
		if got := postmasterPid(t, dir); got != p.Pid {
			t.Errorf("damage %d: found %d, want %d", i, got, p.Pid)
		}
	}
}

func TestKillTakesAnOrphanedCommandAndSparesAShell(t *testing.T) {
	dir := newDataDir(t)
	p := start(t, dir, "-c", "restore_command=echo $$ >command.pid; exec sleep 100")
	var pid int
	eventually(t, "restore_command", func() bool {
		content, _ := os.ReadFile(filepath.Join(dir, "command.pid"))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(content)))
		return pid != 0
	})
	command, err := Open(pid)
	must(t, err)
	defer command.Close()
	shell := launch(t, &exec.Cmd{Path: "/bin/sleep", Args: []string{"sleep", "100"}, Dir: dir})
	defer func() { _ = shell.Signal(syscall.SIGKILL) }()

	must(t, Suspend(dir))
	if c, err := Count(dir); err != nil || c.Running > 0 || c.Suspended < 3 {
		t.Errorf("after Suspend: %+v, %v", c, err)
	}
	startup, _, _, err := Startup(p.Pid)
	if err != nil || startup == 0 {
		t.Fatalf("no startup process: %v", err)
	}
	// A stopped command would be hung up on when its parent dies.
	must(t, Resume(dir))
	must(t, p.Signal(syscall.SIGKILL))
	<-p.Exited()
	must(t, syscall.Kill(startup, syscall.SIGKILL))
	eventually(t, "the command to be orphaned", func() bool { _, lives := lookUp(startup); return !lives })
	if got := postmasterPid(t, dir); got != 0 || !command.Alive() {
		t.Errorf("postmaster %d, command alive %v", got, command.Alive())
	}

	must(t, Kill(context.Background(), dir))
	if command.Alive() || !shell.Alive() {
		t.Errorf("command alive %v, shell alive %v", command.Alive(), shell.Alive())
	}
	must(t, ClearStaleLocks(dir)) // the postmaster is still a zombie
	start(t, dir)
}
