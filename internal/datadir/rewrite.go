package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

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

// A plan is a series of renames, then of symbolic links to set. It can be
// carried out again from the start after a crash at any point.
type plan struct {
	Moves []move `json:"moves"`
	// Links maps the path of a link to its target.
	Links map[string]string `json:"links"`
}

type move struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// moveAll adds the data entries of from whose names have a prefix.
func (p *plan) moveAll(from, to, prefix string) error {
	names, err := Entries(from)
	for _, name := range names {
		if strings.HasPrefix(name, prefix) {
			p.Moves = append(p.Moves, move{filepath.Join(from, name), filepath.Join(to, name)})
		}
	}
	return err
}

func (p *plan) carryOut() error {
	touched := map[string]bool{}
	for _, m := range p.Moves {
		if !exists(m.From) || exists(m.To) {
			continue
		}
		if err := makeDir(filepath.Dir(m.To)); err != nil {
			return err
		}
		if err := os.Rename(m.From, m.To); err != nil {
			return err
		}
		touched[filepath.Dir(m.From)], touched[filepath.Dir(m.To)] = true, true
	}
	for link, target := range p.Links {
		if !exists(filepath.Dir(link)) {
			continue
		}
		if err := errors.Join(ignoreMissing(os.Remove(link)), os.Symlink(target, link)); err != nil {
			return err
		}
		touched[filepath.Dir(link)] = true
	}
	for dir := range touched {
		if err := durable.Sync(dir); err != nil {
			return err
		}
	}
	return nil
}
