package datadir

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"sync/atomic"

	"github.com/pgbaton/pgbaton/internal/nodestate"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

const (
	// The ID is in both the state directory and the data directory. There it has
	// a prefix that backup tools skip, so that restored data does not pass for the same.
	idName       = "pgbaton.id"
	dataIDName   = "pgsql_tmp.id.pgbaton"
	lockFileName = "postmaster.pid"
	controlName  = "global/pg_control"
	// StandbySignal makes PostgreSQL start as a standby.
	StandbySignal = "standby.signal"
	// RecoverySignal makes it recover from the archive, and then take writes.
	RecoverySignal = "recovery.signal"
)

// An identity is what stays the same for as long as the data is the same data.
type identity struct {
	id, systemID string
	controlFile  fs.FileInfo
	// unwritten says that id is new, and that Adopt has yet to store it.
	unwritten atomic.Bool
}

// Describe returns what can be known while the server runs. It starts a
// program only the first time that it meets a directory.
func (d *Dir) Describe(ctx context.Context) (pgstate.Data, error) {
	d.describing.Lock()
	defer d.describing.Unlock()

	data := pgstate.Data{HasOld: d.hasOld()}
	names, err := Entries(d.path)
	if err != nil {
		return pgstate.Data{}, err
	}
	unsettled := d.moving.Load() || exists(d.inState(restoreName))
	if len(names) == 0 && !exists(d.inState(workName)) && !unsettled {
		d.remember(nil)
		return data, nil
	}
	if d.broken() || unsettled {
		d.remember(nil)
		data.Condition = pgstate.Broken
		data.ID, err = loadID(d.inState(idName))
		return data, err
	}
	known, err := d.identify(ctx)
	if err != nil {
		return pgstate.Data{}, err
	}
	data.Condition, data.ID, data.SystemID = pgstate.Intact, known.id, known.systemID
	data.Standby = exists(d.inData(StandbySignal))
	data.History, err = NewestHistory(d.WALDir())
	return data, err
}

// Inspect returns all that can be known of a stopped server.
func (d *Dir) Inspect(ctx context.Context) (pgstate.Data, error) {
	data, err := d.Describe(ctx)
	if err != nil || data.Condition != pgstate.Intact {
		return data, err
	}
	control, err := d.bin.ControlData(ctx, d.path)
	if err != nil {
		return pgstate.Data{}, err
	}
	data.Clean, data.Restoring = control.Clean(), exists(d.inData("backup_label"))
	if data.End, err = d.endOfWAL(ctx, control, data.History); err != nil {
		return pgstate.Data{}, err
	}
	data.Applied = data.End
	if control.State == pgbin.ShutDownInRecovery && data.Clean && !data.Restoring {
		data.Applied = control.MinRecovery
	}
	data.Torn, err = d.Torn(ctx, data.End)
	return data, err
}

// Lost reports whether the directory last described as Intact has since been
// emptied, unmounted or swapped by someone else.
func (d *Dir) Lost() bool {
	known := d.recall()
	// One of our own changes forgets the identity before it touches anything.
	return known != nil && d.differsFrom(known) && d.recall() == known
}

// differsFrom does not take a failing disk or a lack of descriptors for a swap.
func (d *Dir) differsFrom(known *identity) bool {
	controlFile, err := os.Stat(d.inData(controlName))
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	unwritten := known.unwritten.Load()
	id, err := loadID(d.inData(dataIDName))
	return !os.SameFile(controlFile, known.controlFile) || (err == nil && id != known.id && !unwritten)
}

func (d *Dir) identify(ctx context.Context) (*identity, error) {
	if known := d.recall(); known != nil && !d.differsFrom(known) {
		return known, nil
	}
	if err := d.checkContent(); err != nil {
		return nil, err
	}
	control, err := d.bin.ControlData(ctx, d.path)
	if err != nil {
		return nil, err
	}
	known := &identity{systemID: control.SystemID}
	if known.controlFile, err = os.Stat(d.inData(controlName)); err != nil {
		return nil, err
	}
	if known.id, err = d.storedID(); err != nil {
		return nil, err
	}
	if known.id == "" {
		known.id = rand.Text()
		known.unwritten.Store(true)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.known, d.geometry = known, Geometry{SegmentSize: control.SegmentSize, PageSize: control.WALPageSize}
	return known, nil
}

// storedID returns the directory's ID, or "" unless both copies agree.
func (d *Dir) storedID() (string, error) {
	inData, dataErr := loadID(d.inData(dataIDName))
	inState, stateErr := loadID(d.inState(idName))
	if err := errors.Join(dataErr, stateErr); err != nil || inData != inState {
		return "", err
	}
	return inData, nil
}

// Adopt stores the identity that Describe gave a directory, if that was new.
// Until then nothing is written into it, since it may be another cluster's.
func (d *Dir) Adopt() error {
	known := d.recall()
	if known == nil || !known.unwritten.Load() {
		return nil
	}
	if err := errors.Join(store(d.inData(dataIDName), known.id), store(d.inState(idName), known.id)); err != nil {
		return err
	}
	known.unwritten.Store(false)
	return nil
}

// loadID takes a garbled ID for a missing one: a new identity is always safe.
func loadID(path string) (string, error) {
	id, err := load[string](path)
	if errors.Is(err, nodestate.ErrDamaged) {
		return "", nil
	}
	return id, err
}

func (d *Dir) checkFormat() error {
	_, err := loadID(d.inState(idName))
	return err
}

func (d *Dir) recall() *identity {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.known
}

func (d *Dir) remember(known *identity) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.known = known
}
