package datadir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Entries of the state directory. The first three also appear beside each
// tablespace and separate WAL directory.
const (
	stagingName = "staging"
	oldName     = "old"
	trashName   = "trash"
	planName    = "move.json"
	sidesName   = "outside.json"
)

// Create has build fill an empty directory, durably, and installs the result
// under a new identity. A crash leaves the data directory Empty or whole.
func (d *Dir) Create(ctx context.Context, build func(emptyDir string) error) error {
	if err := d.requireEmpty(); err != nil {
		return err
	}
	return d.Replace(ctx, nil, func(emptyDir string, _ Links) error { return build(emptyDir) })
}

func (d *Dir) requireEmpty() error {
	names, err := Entries(d.path)
	if len(names) > 0 {
		return fmt.Errorf("cannot create a cluster in %s: it is not empty", d.path)
	}
	return err
}

// Replace is Create for a directory that may hold data, which is kept until
// DiscardOld. For each of links, build gets an empty directory to fill instead.
// If build fails, nothing has changed.
func (d *Dir) Replace(ctx context.Context, links Links, build func(emptyDir string, staged Links) error) (err error) {
	if err := d.resume(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.resume()) }()

	// Learn before a long copy whether it could be installed.
	if p, err := d.planRemoval(trashName); err != nil {
		return err
	} else if err := p.check(); err != nil {
		return err
	}
	staging := d.inState(stagingName)
	if err := makeDir(staging); err != nil {
		return err
	}
	staged, err := d.stageLinks(links)
	if err != nil {
		return err
	}
	if err := inOrder(func() error { return build(staging, staged) }, ctx.Err); err != nil {
		return err
	}
	// A copy may bring its source's ID along. With none, it gets a new one.
	if err := removeDurably(filepath.Join(staging, dataIDName)); err != nil {
		return err
	}
	if err := d.adoptMode(staging); err != nil {
		return err
	}

	// Older data that is still kept may be the only copy of something, whereas
	// the present data is then a clone that never streamed.
	aside := oldName
	if d.hasOld() {
		aside = trashName
	}
	p, err := d.planRemoval(aside)
	if err != nil {
		return err
	}
	if len(p.Moves) > 0 && aside == oldName {
		d.log.Info("keeping the old data until the new copy streams", "path", d.inState(oldName))
	}
	err = p.moveAll(staging, d.path, "")
	for name, dir := range links {
		err = errors.Join(err, p.moveAll(staged[name], dir, ""))
		p.Links[d.inData(name)] = dir
	}
	if err != nil {
		return err
	}
	return d.commit(p)
}

// Remove deletes the present data, leaving the directory Empty.
func (d *Dir) Remove() error {
	p, err := d.planRemoval(trashName)
	if err != nil {
		return err
	}
	return errors.Join(d.commit(p), d.resume())
}

// DiscardOld deletes the data that Replace kept.
func (d *Dir) DiscardOld() error {
	if err := d.resume(); err != nil {
		return err
	}
	sides, err := d.sides()
	if err != nil {
		return err
	}
	var p plan
	for _, side := range sides {
		p.Moves = append(p.Moves, move{filepath.Join(side, oldName), filepath.Join(side, trashName)})
	}
	return inOrder(func() error { return store(d.inState(planName), p) }, d.resume)
}

func (d *Dir) hasOld() bool { return exists(d.inState(oldName)) }

// adoptMode gives the data directory permissions that PostgreSQL accepts.
func (d *Dir) adoptMode(staging string) error {
	info, err := os.Stat(staging)
	if err != nil {
		return err
	}
	return inOrder(func() error { return makeDir(d.path) }, func() error { return os.Chmod(d.path, info.Mode().Perm()) })
}

// commit records a plan for resume to carry out.
func (d *Dir) commit(p plan) error {
	if err := p.check(); err != nil {
		return err
	}
	d.remember(nil)
	d.moving.Store(true)
	return store(d.inState(planName), p)
}

// planRemoval moves the present data into directories called aside.
func (d *Dir) planRemoval(aside string) (plan, error) {
	p := plan{Links: map[string]string{}}
	links, err := d.Links()
	if err != nil {
		return p, err
	}
	if err := p.moveAll(d.path, d.inState(aside), ""); err != nil {
		return p, err
	}
	if d.broken() {
		marker := move{d.inData(brokenName), filepath.Join(d.inState(aside), brokenName)}
		p.Moves = append(p.Moves, marker)
	}
	for name, dir := range links {
		side, err := d.registerSide(dir)
		if err != nil {
			return p, err
		}
		if err := p.moveAll(dir, filepath.Join(side, aside), d.ownPrefix(name)); err != nil {
			return p, err
		}
		// Starting the old data must not touch the new.
		p.Links[filepath.Join(d.inState(aside), name)] = filepath.Join(side, aside)
	}
	return p, nil
}

// resume finishes a committed plan, undoes an unfinished restore, and clears away all that is temporary.
func (d *Dir) resume() error {
	p, planErr := load[plan](d.inState(planName))
	sides, sidesErr := d.sides()
	if err := errors.Join(planErr, sidesErr); err != nil {
		return err
	}
	forget := func() error {
		err := removeDurably(d.inState(planName))
		d.moving.Store(d.moving.Load() && err != nil)
		return err
	}
	err := inOrder(p.carryOut, forget, d.undoRestore, d.leaveWorkDir, d.restoreStandbySignal)
	if err != nil {
		return fmt.Errorf("cannot finish moving the data of %s: %w", d.path, err)
	}
	if names, err := Entries(d.path); err == nil && len(names) == 0 {
		// The marker must not condemn whatever comes next.
		if err := removeDurably(d.inData(brokenName)); err != nil {
			return err
		}
	}
	for _, side := range sides {
		err = errors.Join(err, os.RemoveAll(filepath.Join(side, stagingName)), os.RemoveAll(filepath.Join(side, trashName)))
		if !d.restoring.Load() {
			err = errors.Join(err, os.RemoveAll(filepath.Join(side, spareName)))
		}
		if side != d.state {
			_ = os.Remove(side) // It stays if it holds old data.
		}
	}
	return err
}
