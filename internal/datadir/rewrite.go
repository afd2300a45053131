package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/durable"
)

const (
	// brokenName is a named pipe, the one kind of entry that pg_rewind leaves
	// alone. Being inside the data directory, it goes when the data goes.
	brokenName = innerName + "-broken"
	workName   = "work"
)

func (d *Dir) broken() bool { return exists(d.inData(brokenName)) }

func (d *Dir) markBroken() error {
	if err := unix.Mkfifo(d.inData(brokenName), 0o600); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("create %s: %w", d.inData(brokenName), err)
	}
	return durable.Sync(d.path)
}

// Rewrite lets change alter the data in place, in a directory that holds nothing
// else. The data is Broken from then on, across crashes too, unless change
// reports that what it leaves is sound and durable. The identity is kept.
func (d *Dir) Rewrite(change func(dataDir string) (sound bool, err error)) error {
	if err := d.Adopt(); err != nil {
		return err
	}
	id, err := d.storedID()
	if err != nil {
		return err
	}
	d.remember(nil)
	if err := d.markBroken(); err != nil {
		return err
	}
	dir, sound := d.path, true
	if exists(d.inData(innerName)) || exists(d.inData("lost+found")) {
		// pg_rewind would delete the state directory, and cannot read lost+found.
		dir = d.inState(workName)
		err = moveEntries(d.path, dir)
	}
	if err == nil {
		sound, err = change(dir)
		// pg_rewind brings along a state directory that is inside the source's data.
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, innerName)))
	}
	if backErr := d.leaveWorkDir(); backErr != nil || !sound {
		return errors.Join(err, backErr)
	}
	return errors.Join(err, inOrder(
		func() error { return store(d.inData(dataIDName), id) },
		func() error { return removeDurably(d.inData(brokenName)) }))
}

func (d *Dir) leaveWorkDir() error {
	work := d.inState(workName)
	if !exists(work) {
		return nil
	}
	// Without the marker, someone has emptied or replaced the directory since.
	if d.broken() {
		if err := moveEntries(work, d.path); err != nil {
			return err
		}
	}
	return os.RemoveAll(work)
}

func moveEntries(from, to string) error {
	var p plan
	if err := p.moveAll(from, to, ""); err != nil {
		return err
	}
	return p.carryOut()
}

// WithoutStandbySignal hides standby.signal while run runs. After a crash, Open
// puts it back.
func (d *Dir) WithoutStandbySignal(run func() error) error {
	hide := plan{Moves: []move{{d.inData(StandbySignal), d.inData(hiddenSignalName)}}}
	if err := hide.carryOut(); err != nil {
		return err
	}
	return errors.Join(run(), d.restoreStandbySignal())
}

const hiddenSignalName = innerName + "-" + StandbySignal

func (d *Dir) restoreStandbySignal() error {
	if !exists(d.inData(hiddenSignalName)) {
		return nil
	}
	if err := os.Rename(d.inData(hiddenSignalName), d.inData(StandbySignal)); err != nil {
		return err
	}
	return durable.Sync(d.path)
}
