package rewind

import (
	"context"
	"fmt"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// Options are what a Repairer works with.
type Options struct {
	Dir *datadir.Dir
	Bin pgbin.Dir
	// Config returns the present configuration. Any goroutine may call it.
	Config func() config.PostgreSQL
	// Progress hears how far a clone or a rewind has come. It must not block.
	Progress func(cluster.Progress)
	Log      hclog.Logger
}

// A Repairer carries out verdicts on a stopped server, one at a time.
type Repairer struct {
	dir      *datadir.Dir
	bin      pgbin.Dir
	config   func() config.PostgreSQL
	progress func(cluster.Progress)
	log      hclog.Logger

	// lastMethod made the present data, and keys are those that the next clone must carry over.
	lastMethod string
	keys       ownFiles

	tending, savingLeftovers sync.Mutex
}

// New returns a Repairer.
func New(options Options) *Repairer {
	return &Repairer{dir: options.Dir, bin: options.Bin, config: options.Config, progress: options.Progress, log: options.Log}
}

// DiscardOld deletes the data that a Clone replaced. Saved WAL stays.
func (r *Repairer) DiscardOld(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := r.dir.DiscardOld(); err != nil {
		return fmt.Errorf("cannot delete the data that a clone replaced: %w", err)
	}
	return nil
}

func (r *Repairer) inspectStopped(ctx context.Context) (pgstate.Data, error) {
	if err := r.dir.RequireStopped(); err != nil {
		return pgstate.Data{}, err
	}
	return r.dir.Inspect(ctx)
}
