package datadir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/procs"
)

// Entries of the state directory.
const (
	restoreName = "restore.json"
	// spareName holds the present data during a restore, if oldName is taken.
	spareName  = "spare"
	failedName = "failed"
)

// A restoration is the record of a restore under way, from which it can be
// undone. It is not in the data directory, where a script may delete anything.
type restoration struct {
	// InPlace says that the old data is being overwritten.
	InPlace bool `json:"in_place"`
	// Aside moves the old data away, and Links are that data's.
	Aside plan  `json:"aside"`
	Links Links `json:"links"`
	// Filling says that whatever is in the data directory is new.
	Filling bool `json:"filling"`
	// Precious says that the new data may be the only copy of something.
	Precious bool `json:"precious"`
}

// CheckScriptable fails if a script that empties the data directory would take our state with it.
func (d *Dir) CheckScriptable() error {
	if filepath.Base(d.state) != innerName {
		return nil
	}
	return fmt.Errorf("a script must have the data directory to itself, but pgbaton's state is in %s: stop pgbaton and move that to %s, "+
		"or if data_dir is a mount point, use a directory below it", d.state, filepath.Dir(d.state)+siblingSuffix)
}

// Found has fill make a new cluster in the empty data directory itself. After a
// failure or a crash the directory is Empty, and what fill made is kept elsewhere.
func (d *Dir) Found(ctx context.Context, fill func() error) error {
	if err := inOrder(d.resume, d.requireEmpty); err != nil {
		return err
	}
	return d.restore(ctx, restoration{Precious: true}, fill)
}

// Restore is Replace for a fill that can write only to the data directory
// itself, which it finds empty. A failure or a crash brings the old data back.
func (d *Dir) Restore(ctx context.Context, fill func() error) error {
	if err := inOrder(d.resume, d.Adopt); err != nil {
		return err
	}
	aside := oldName
	if d.hasOld() {
		aside = spareName // as in Replace, the older data is the one to keep
	}
	p, planErr := d.planRemoval(aside)
	links, linksErr := d.Links()
	if err := errors.Join(planErr, linksErr, p.check()); err != nil {
		return err
	}
	for _, dir := range links {
		if side, err := sideDir(dir); err == nil && filepath.Base(side) == innerName {
			return fmt.Errorf("a script that empties %s would delete the old data that is kept there: "+
				"link to a directory below that mount point instead", dir)
		}
	}
	if len(p.Moves) > 0 && aside == oldName {
		d.log.Info("keeping the old data until the new copy streams", "path", d.inState(oldName))
	}
	return d.restore(ctx, restoration{Aside: p, Links: links}, fill)
}

// RestoreOver lets fill overwrite the present data. A crash leaves it Broken, and
// so does a failure, unless fill has touched nothing.
func (d *Dir) RestoreOver(ctx context.Context, fill func() error) error {
	// Restore tools take a lock file for a running server.
	if err := inOrder(d.resume, d.Adopt, d.RequireStopped, func() error { return removeDurably(d.inData(lockFileName)) }); err != nil {
		return err
	}
	before := d.Survey()
	return d.restore(ctx, restoration{InPlace: true}, func() error {
		err := fill()
		if err != nil && d.Survey() == before {
			return errors.Join(err, removeDurably(d.inState(restoreName)))
		}
		return err
	})
}

func (d *Dir) restore(ctx context.Context, r restoration, fill func() error) error {
	record := func() error { return store(d.inState(restoreName), r) }
	d.remember(nil)
	d.restoring.Store(true)
	err := inOrder(record, r.Aside.carryOut, func() error { r.Filling = true; return record() }, fill, ctx.Err, d.acceptRestored)
	if err != nil {
		// No server that fill started may go on in what is about to be moved.
		killing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		err = errors.Join(err, procs.Kill(killing, d.path))
	}
	d.restoring.Store(false)
	return errors.Join(err, d.resume())
}

// CheckRestored fails unless a script has left the data of a stopped server of our version.
func (d *Dir) CheckRestored() error {
	if !exists(d.inData(controlName)) {
		return fmt.Errorf("it reported success, but %s is missing; check that it writes to data_dir", d.inData(controlName))
	}
	if !exists(d.WALDir()) {
		return fmt.Errorf("it reported success, but %s is missing", d.WALDir())
	}
	return inOrder(d.checkVersion, d.RequireStopped,
		func() error { return removeDurably(d.inData(lockFileName)) },
		func() error { return os.Chmod(d.path, d.acceptedMode()) })
}

// acceptedMode keeps the group's access, which PostgreSQL extends to new files.
func (d *Dir) acceptedMode() os.FileMode {
	if info, err := os.Stat(d.path); err == nil && info.Mode().Perm() == 0o750 {
		return 0o750
	}
	return 0o700
}

// acceptRestored makes the new data durable, under a new identity.
func (d *Dir) acceptRestored() error {
	links, err := d.Links()
	if err != nil {
		return err
	}
	err = errors.Join(removeDurably(d.inData(dataIDName)), removeDurably(d.inData(brokenName)), syncFileSystem(d.path))
	for _, dir := range links {
		err = errors.Join(err, syncFileSystem(dir))
	}
	if err != nil {
		return err
	}
	return removeDurably(d.inState(restoreName))
}

func syncFileSystem(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(file.Fd())), file.Close())
}

// undoRestore can be repeated after a crash at any point.
func (d *Dir) undoRestore() error {
	path := d.inState(restoreName)
	if d.restoring.Load() || !exists(path) {
		return nil
	}
	r, err := load[restoration](path)
	if err = cmp.Or(err, makeDir(d.path)); err != nil {
		return err
	}
	if r.Filling {
		clearAway := func() error { return d.clearUnfinished(r) }
		if r.InPlace {
			clearAway = d.markBroken
		}
		r.Filling = false
		if err := inOrder(d.RequireStopped, clearAway, func() error { return store(path, r) }); err != nil {
			return err
		}
	}
	back := plan{Links: map[string]string{}}
	for _, m := range r.Aside.Moves {
		back.Moves = append(back.Moves, move{m.To, m.From})
	}
	for name, dir := range r.Links {
		back.Links[d.inData(name)] = dir
	}
	if err := back.carryOut(); err != nil {
		return err
	}
	for _, m := range back.Moves {
		if err := removeDurably(filepath.Dir(m.From)); err != nil {
			return err
		}
	}
	return removeDurably(path)
}

// clearUnfinished follows only the old data's links: those that a script made
// may lead to directories that are not ours.
func (d *Dir) clearUnfinished(r restoration) error {
	var p plan
	place := trashName
	// Somebody who found the agent dead may have restored and run a server here.
	if r.Precious || !d.opened && exists(d.inData("postmaster.opts")) {
		place = filepath.Join(failedName, time.Now().UTC().Format("20060102T150405.000000Z"))
	}
	sides, err := d.sides()
	for _, side := range sides {
		err = errors.Join(err, os.RemoveAll(filepath.Join(side, trashName)))
	}
	err = errors.Join(err, p.moveAll(d.path, d.inState(place), ""))
	for name, dir := range r.Links {
		err = errors.Join(err, makeDir(dir)) // the script may have removed it
		side, sideErr := sideDir(dir)
		err = errors.Join(err, sideErr, p.moveAll(dir, filepath.Join(side, place), d.ownPrefix(name)))
	}
	if err != nil {
		return err
	}
	if place != trashName && len(p.Moves) > 0 {
		d.log.Warn("keeping the unfinished data; delete it when it is no longer wanted", "path", d.inState(place))
	}
	return p.carryOut()
}
