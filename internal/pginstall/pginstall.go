// Package pginstall finds PostgreSQL's programs on this host, and a user to
// run them as. It installs nothing.
package pginstall

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
)

const oldestMajor, newestMajor = 14, 18

// programs make an installation complete. A client-only package has a few of them.
var programs = []string{"postgres", "initdb", "pg_ctl", "pg_basebackup", "pg_rewind", "pg_controldata", "pg_waldump"}

// distributionDirs are where packages put one major version's programs.
var distributionDirs = []string{"/usr/lib/postgresql/%d/bin", "/usr/pgsql-%d/bin", "/usr/libexec/postgresql%d", "/usr/lib/postgresql%d/bin"}

var versionLine = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// Find returns the directory of a complete PostgreSQL 14 to 18: PG_BIN if that
// is set, else the first on PATH, else the newest that a distribution installed.
func Find() (binDir string, err error) {
	if dir := os.Getenv("PG_BIN"); dir != "" {
		if err := check(dir); err != nil {
			return "", fmt.Errorf("cannot use PG_BIN=%s: %w; set it to the directory that holds postgres and initdb, or unset it", dir, err)
		}
		return filepath.Abs(dir)
	}
	for _, dir := range candidates() {
		if check(dir) == nil {
			return filepath.Abs(dir)
		}
	}
	return "", fmt.Errorf("found no PostgreSQL %d to %d server: install one (on Debian, `apt install postgresql`), "+
		"or set PG_BIN to the directory that holds postgres and initdb", oldestMajor, newestMajor)
}

func candidates() []string {
	var dirs []string
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if server, err := filepath.EvalSymlinks(filepath.Join(dir, "postgres")); err == nil && filepath.IsAbs(dir) {
			dirs = append(dirs, filepath.Dir(server))
		}
	}
	for major := newestMajor; major >= oldestMajor; major-- {
		for _, pattern := range distributionDirs {
			dirs = append(dirs, fmt.Sprintf(pattern, major))
		}
	}
	return append(dirs, "/usr/local/pgsql/bin")
}

func check(dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	for _, program := range programs {
		if _, err := exec.LookPath(filepath.Join(dir, program)); err != nil {
			return err
		}
	}
	out, err := exec.Command(filepath.Join(dir, "postgres"), "--version").Output()
	if err != nil {
		return fmt.Errorf("postgres --version: %w", err)
	}
	match := versionLine.FindSubmatch(out)
	if match == nil {
		return fmt.Errorf("postgres --version printed %q", out)
	}
	if major, _ := strconv.Atoi(string(match[1])); major < oldestMajor || major > newestMajor {
		return fmt.Errorf("it is PostgreSQL %d, and only %d to %d are supported", major, oldestMajor, newestMajor)
	}
	return nil
}

// Unprivileged returns whom to run PostgreSQL as, since it refuses root: the
// user postgres, or else nobody. It returns nil if the caller is not root.
func Unprivileged() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	for _, name := range []string{"postgres", "nobody"} {
		account, err := user.Lookup(name)
		if err != nil {
			continue
		}
		uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
		gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
		if err := errors.Join(uidErr, gidErr); err != nil {
			return nil, fmt.Errorf("user %s: %w", name, err)
		}
		return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, nil
	}
	return nil, errors.New("cannot run PostgreSQL as root, and there is no user postgres or nobody: run this as an ordinary user")
}
