package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"os"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// A system is an agent and its settings.
type system struct {
	name string
	// patroni is empty for pgbaton.
	patroni string
	dynamic lab.Settings
}

func (s system) isPgbaton() bool { return s.patroni == "" }

func allSystems() []system {
	patroni := cmp.Or(os.Getenv("PATRONI"), "patroni")
	// Patroni never rewinds by default, and so could not heal between runs.
	defaults := lab.Settings{"postgresql.use_pg_rewind": true}
	tuned := lab.Settings{"ttl": 20, "loop_wait": 1, "retry_timeout": 3, "primary_start_timeout": 0, "synchronous_mode": true}
	return []system{{name: "pgbaton"}, {"patroni", patroni, defaults}, {"patroni-tuned", patroni, defaults.With(tuned)}}
}

// healTimeout is how long a cluster gets to become whole.
const healTimeout = 3 * time.Minute

// withCluster calls use with a new, whole cluster. If that fails, or with
// PGBATON_KEEP set, it shows the agents' last lines.
func withCluster(ctx context.Context, s system, options lab.Options, use func(*lab.Lab) error) (err error) {
	options.Patroni, options.Dynamic = s.patroni, s.dynamic.With(options.Dynamic)
	setup, cancel := context.WithTimeout(ctx, 2*healTimeout)
	defer cancel()
	l, err := lab.New(setup, options)
	if err != nil {
		return err
	}
	defer func() {
		if (err != nil || os.Getenv("PGBATON_KEEP") != "") && ctx.Err() == nil {
			log.Printf("%s: %v\n%s", s.name, err, l.Postmortem())
		}
		err = errors.Join(err, l.Close())
	}()
	if err := l.StartAgents(); err != nil {
		return err
	}
	if _, err := waitWhole(ctx, l); err != nil {
		return err
	}
	return use(l)
}

func waitWhole(ctx context.Context, l *lab.Lab, absent ...*lab.Host) (*lab.Host, error) {
	ctx, cancel := context.WithTimeout(ctx, healTimeout)
	defer cancel()
	return l.WaitWhole(ctx, absent...)
}
