// Package pgbin runs PostgreSQL's own programs and reads what they print.
package pgbin

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/lazy"
)

// The major versions of PostgreSQL that are supported.
const (
	OldestMajor = 14
	NewestMajor = 18
)

// A Dir holds PostgreSQL's programs. The empty Dir stands for PATH.
type Dir string

// renamed separates a Dir's directory from the program=name pairs that follow
// it. No path can hold this byte.
const renamed = "\x00"

// For returns the programs that bin_dir and bin_name point to.
func For(c config.PostgreSQL) Dir {
	parts := []string{c.BinDir}
	for _, program := range slices.Sorted(maps.Keys(c.BinNames)) {
		if name := c.BinNames[program]; name != "" {
			parts = append(parts, program+"="+name)
		}
	}
	return Dir(strings.Join(parts, renamed))
}

// Path returns what to execute for a program.
func (d Dir) Path(program string) string {
	parts := strings.Split(string(d), renamed)
	for _, pair := range parts[1:] {
		if name, ok := strings.CutPrefix(pair, program+"="); ok && filepath.IsAbs(name) {
			return name
		} else if ok {
			return filepath.Join(parts[0], name)
		}
	}
	return filepath.Join(parts[0], program)
}

// Tether wraps a command so that a parent-death signal of SIGTERM, which reaches one
// process only, ends its whole group. The shell interprets none of the words.
func Tether(words []string) []string {
	return append([]string{"/bin/sh", "-c", `trap 'kill -KILL 0' TERM; (exec "$@") & wait $!`, "sh"}, words...)
}

// Command prepares a program to run with untranslated messages and Env. It is
// killed, with its children, when ctx ends or the calling process dies.
func (d Dir) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	if name != "pg_basebackup" {
		return command(ctx, d.Path(name), args...)
	}
	// Its WAL streamer would outlive it, and hold the replication slot for good.
	words := Tether(append([]string{d.Path(name)}, args...))
	cmd := command(ctx, words[0], words[1:]...)
	cmd.SysProcAttr.Pdeathsig = syscall.SIGTERM
	return cmd
}

// Shell prepares a user's shell command to run as Command would.
func Shell(ctx context.Context, script string) *exec.Cmd {
	return command(ctx, "/bin/sh", "-c", script)
}

func command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	// LC_ALL would also change the locale that initdb picks.
	cmd.Env = append(Env(), "LC_MESSAGES=C", "LANGUAGE=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// Output runs a program and returns its standard output. An error quotes its
// standard error.
func (d Dir) Output(ctx context.Context, name string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := d.Command(ctx, name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	switch {
	case err == nil:
		return string(out), nil
	case ctx.Err() != nil:
		return "", fmt.Errorf("%s: %w", name, ctx.Err())
	case stderr.Len() == 0:
		return string(out), fmt.Errorf("%s: %w", name, err)
	}
	return string(out), fmt.Errorf("%s: %w: %s", name, err, bytes.TrimSpace(stderr.Bytes()))
}

var versionPattern = lazy.Regexp(`\(PostgreSQL\) (\d{1,4})`)

// Version returns the major version of the server program.
func (d Dir) Version(ctx context.Context) (major int, err error) {
	const remedy = "set postgresql.bin_dir to the directory with the programs of PostgreSQL %d to %d"
	out, err := d.Output(ctx, "postgres", "--version")
	if err != nil {
		return 0, fmt.Errorf("cannot run %w; "+remedy, err, OldestMajor, NewestMajor)
	}
	if match := versionPattern().FindStringSubmatch(out); match != nil {
		major, err = strconv.Atoi(match[1])
	}
	if err != nil || major < OldestMajor || major > NewestMajor {
		return 0, fmt.Errorf("%s is %q, which is not supported; "+remedy,
			d.Path("postgres"), strings.TrimSpace(out), OldestMajor, NewestMajor)
	}
	return major, nil
}

// hiddenPrefixes cover libpq's variables, but not the PGBACKREST_* and the like
// that archive commands need.
var hiddenPrefixes = []string{
	"PATRONI_", "PGHOST", "PGPORT=", "PGDATABASE=", "PGUSER=", "PGPASS", "PGSERVICE", "PGOPTIONS=",
	"PGAPPNAME=", "PGSSL", "PGREQUIRE", "PGCHANNELBINDING=", "PGGSS", "PGKRBSRVNAME=", "PGCONNECT_TIMEOUT=",
	"PGCLIENTENCODING=", "PGTARGETSESSIONATTRS=", "PGLOADBALANCEHOSTS=", "PGMINPROTOCOLVERSION=",
	"PGMAXPROTOCOLVERSION=",
}

// Env returns the environment without the agent's settings, which hold
// passwords, and without the variables that would redirect a connection.
func Env() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc(hiddenPrefixes, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
}
