// Package datadir owns a PostgreSQL data directory and the state directory
// that goes with it: it says what the data is, and replaces it without ever
// leaving half of it.
package datadir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/pgbin"
)

const (
	siblingSuffix = ".pgbaton"
	// innerName has a prefix that pg_basebackup skips.
	innerName = "pgsql_tmp.pgbaton"
)

// A Dir is a locked data directory. Methods that change it must not run at the
// same time as each other; those that read it may run at any time.
type Dir struct {
	path, state string
	major       int
	bin         pgbin.Dir
	log         hclog.Logger
	lock        *os.File

	// moving says that a committed plan has yet to put all of the data in place.
	moving atomic.Bool
	// restoring says that the recorded restore is still at work, and opened that Open is over.
	restoring atomic.Bool
	opened    bool

	// describing keeps two callers from each handing out a new identity.
	describing sync.Mutex
	mu         sync.Mutex
	known      *identity // nil unless last described as Intact
	geometry   Geometry
}

// Open locks a data directory, creating it if need be, and finishes or undoes
// whatever a crash interrupted.
func Open(path string, bin pgbin.Dir, log hclog.Logger) (*Dir, error) {
	major, err := bin.Version(context.Background())
	if err != nil {
		return nil, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the data directory: %w; create it for the user that runs pgbaton", err)
	}
	d := &Dir{path: path, major: major, bin: bin, log: log, geometry: Geometry{SegmentSize: 16 << 20, PageSize: 8 << 10}}
	if err := d.checkOwner(); err != nil {
		return nil, err
	}
	if d.state, err = sideDir(path); err != nil {
		return nil, err
	}
	if !exists(d.state) {
		// No move can be under way, so refuse a wrong directory before adding to it.
		if err := d.checkContent(); err != nil {
			return nil, err
		}
	}
	if err := d.takeLock(); err != nil {
		return nil, err
	}
	if err := inOrder(d.checkFormat, d.resume, d.checkContent); err != nil {
		d.Close()
		return nil, err
	}
	d.opened = true
	return d, nil
}

// Path returns the data directory.
func (d *Dir) Path() string { return d.path }

// Major is the release of PostgreSQL that the directory is for.
func (d *Dir) Major() int { return d.major }

// StateDir returns the directory for what must outlive the data.
func (d *Dir) StateDir() string { return d.state }

// Scratch returns a private directory, which is deleted when the present change ends.
func (d *Dir) Scratch() (string, error) {
	return d.inState(stagingName), makeDir(d.inState(stagingName))
}

// Close releases the lock.
func (d *Dir) Close() { _ = d.lock.Close() }

// FreeWALSpace returns how many more bytes the WAL's file system can take.
func (d *Dir) FreeWALSpace() (uint64, error) { return FreeSpace(d.WALDir()) }

// FreeSpace returns how many more bytes the file system of path can take.
func FreeSpace(path string) (uint64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, fmt.Errorf("free space of %s: %w", path, err)
	}
	return stat.Bavail * uint64(stat.Bsize), nil
}

// RequireStopped fails if a postmaster is running in the directory.
func (d *Dir) RequireStopped() error {
	content, err := os.ReadFile(d.inData(lockFileName))
	if err != nil {
		return ignoreMissing(err)
	}
	pid, _, _ := strings.Cut(string(content), "\n")
	cwd, cwdErr := os.Stat(filepath.Join("/proc", pid, "cwd"))
	here, hereErr := os.Stat(d.path)
	if cwdErr == nil && hereErr == nil && os.SameFile(cwd, here) {
		return fmt.Errorf("PostgreSQL is running in %s as process %s; it must be stopped first", d.path, pid)
	}
	return nil
}

func (d *Dir) inData(name string) string  { return filepath.Join(d.path, name) }
func (d *Dir) inState(name string) string { return filepath.Join(d.state, name) }

// sideDir returns a place for our files from which a rename reaches dir.
func sideDir(dir string) (string, error) {
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return "", err
	}
	sibling, inner := resolved+siblingSuffix, filepath.Join(resolved, innerName)
	reachable, err := sameMount(resolved, filepath.Dir(resolved))
	switch {
	case err != nil:
		return "", err
	case reachable && exists(sibling):
		// An inner one is then the source's, which an interrupted rewind brought.
		return sibling, nil
	case exists(inner):
		return inner, nil
	case exists(sibling), reachable && unix.Access(filepath.Dir(resolved), unix.W_OK) == nil:
		return sibling, nil
	}
	return inner, nil
}

func (d *Dir) checkOwner() error {
	var stat unix.Stat_t
	if err := unix.Stat(d.path, &stat); err != nil {
		return fmt.Errorf("examine %s: %w", d.path, err)
	}
	if int(stat.Uid) != os.Geteuid() {
		return fmt.Errorf("data directory %s belongs to user %d, but pgbaton runs as user %d; run it as the owner",
			d.path, stat.Uid, os.Geteuid())
	}
	return nil
}

func (d *Dir) takeLock() (err error) {
	if err := makeDir(d.state); err != nil {
		return fmt.Errorf("cannot create the state directory: %w", err)
	}
	if d.lock, err = os.OpenFile(d.inState("lock"), os.O_CREATE|os.O_RDWR, 0o600); err != nil {
		return err
	}
	if err = unix.Flock(int(d.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		return nil
	}
	d.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return fmt.Errorf("another pgbaton is already managing %s; stop it, or give this one its own data_dir", d.path)
	}
	return fmt.Errorf("lock %s: %w", d.lock.Name(), err)
}

func (d *Dir) checkContent() error {
	names, err := Entries(d.path)
	if err != nil || len(names) == 0 || d.broken() {
		return err
	}
	if !exists(d.inData("PG_VERSION")) {
		return fmt.Errorf("%s is neither empty (it has %q) nor a PostgreSQL data directory (it has no PG_VERSION); "+
			"correct postgresql.data_dir, or empty it", d.path, names[0])
	}
	return d.checkVersion()
}

func (d *Dir) checkVersion() error {
	version, err := os.ReadFile(d.inData("PG_VERSION"))
	if err != nil {
		return err
	}
	if found := strings.TrimSpace(string(version)); found != strconv.Itoa(d.major) {
		return fmt.Errorf("%s holds data of PostgreSQL %.20s, but the programs are version %d; correct postgresql.bin_dir",
			d.path, found, d.major)
	}
	return nil
}

// Entries lists what in a directory is PostgreSQL's.
func Entries(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return slices.DeleteFunc(names, func(name string) bool {
		return strings.HasPrefix(name, ".") || name == "lost+found" || strings.HasPrefix(name, innerName)
	}), ignoreMissing(err)
}
