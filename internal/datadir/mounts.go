package datadir

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A mount is the reach of a rename.
type mount struct {
	id           uint64
	major, minor uint32
}

// mountOf returns the mount of a directory, or of its nearest ancestor that exists.
func mountOf(dir string) (mount, error) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_MNT_ID, &stat)
	if parent := filepath.Dir(dir); errors.Is(err, unix.ENOENT) && parent != dir {
		return mountOf(parent)
	} else if err != nil {
		return mount{}, fmt.Errorf("examine %s: %w", dir, err)
	}
	return mount{stat.Mnt_id, stat.Dev_major, stat.Dev_minor}, nil
}

func sameMount(a, b string) (bool, error) {
	mountA, errA := mountOf(a)
	mountB, errB := mountOf(b)
	return mountA == mountB, errors.Join(errA, errB)
}

// check finds a rename that cannot work. Met half way through a plan, it would
// leave the data in two places.
func (p *plan) check() error {
	for _, m := range p.Moves {
		if err := m.check(); err != nil {
			return fmt.Errorf("cannot move %s: %w", m.From, err)
		}
	}
	return nil
}

func (m move) check() error {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, m.From, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE, &stat); err != nil {
		return err
	}
	if stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return errors.New("it is a mount point; mount it outside the data directory, and leave a symbolic link in its place")
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR && unix.Access(m.From, unix.W_OK) != nil {
		return errors.New("it is not writable; give it to the user that runs pgbaton, or take it away")
	}
	same, err := sameMount(filepath.Dir(m.From), filepath.Dir(m.To))
	if err == nil && !same {
		return fmt.Errorf("%s is on another file system; stop pgbaton, and move the directory named *%s to %s inside the one that is mounted",
			filepath.Dir(m.To), siblingSuffix, innerName)
	}
	return err
}
