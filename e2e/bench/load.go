package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/ledger"
)

// A load is what the primary bears, beside the ledger, when a fault comes.
type load struct {
	// idle leaves the cluster alone until the ledger's first commit, and has the fault follow that at once.
	idle bool
	// writers is the number of unthrottled pgbench clients, and sitters that of sessions that do nothing.
	writers, sitters int
}

const (
	idleTime = 3 * time.Second
	// warmUp lets pgbench dirty its buffers.
	warmUp = 3 * time.Second
	// loadUser logs in without a password, since hundreds of SCRAM exchanges would take most of each run.
	loadUser = "load"
)

func (d load) sessions() int { return d.writers + d.sitters }

// settings makes room for the load's sessions.
func (d load) settings(options lab.Options) lab.Options {
	if d.sessions() > 0 {
		options.Dynamic = lab.Settings{"postgresql.parameters.max_connections": d.sessions() + 50}.With(options.Dynamic)
		options.Local = lab.Settings{"postgresql.pg_hba": append([]string{"host all " + loadUser + " all trust"}, lab.HBA("host")...)}.With(options.Local)
	}
	return options
}

// startWithLedger returns when it is time for the fault: at a random moment of a cycle, with the load on and the ledger writing.
func (d load) startWithLedger(ctx context.Context, l *lab.Lab, primary *lab.Host, cycle time.Duration) (writes *ledger.Ledger, stop func(), err error) {
	stopLoad, err := d.start(ctx, l, primary)
	if err != nil {
		return nil, nil, err
	}
	if writes, err = l.StartLedger(ctx); err != nil {
		stopLoad()
		return nil, nil, err
	}
	stop = func() { writes.Stop(); stopLoad() }
	if _, err := writes.WaitAck(ctx, time.Now()); err != nil {
		stop()
		return nil, nil, err
	}
	if !d.idle {
		clock.Sleep(ctx, time.Second+rand.N(cycle))
	}
	return writes, stop, nil
}

// start returns once the load is on. It ends by itself with the primary.
func (d load) start(ctx context.Context, l *lab.Lab, primary *lab.Host) (stop func(), err error) {
	if d.idle {
		clock.Sleep(ctx, idleTime+rand.N(time.Second))
	}
	if d.sessions() == 0 {
		return func() {}, nil
	}
	command := []string{"pgbench", "--no-vacuum", "--time=600", "--jobs=2", fmt.Sprint("--client=", d.sessions()), "--host=" + primary.IP, "--username=" + loadUser}
	if d.writers == 0 {
		script := filepath.Join(l.Shared, "sit.sql")
		if err := os.WriteFile(script, []byte("SELECT 1;\n\\sleep 600 s\n"), 0o644); err != nil {
			return nil, err
		}
		command = append(command, "--file="+script)
	}
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = l.Clients.Run(ctx, command...) // the fault aborts it; a failure before that shows below
	}()
	stop = func() { cancel(); <-ended }
	err = lab.Until(ctx, func() error {
		return primary.Expect(ctx, "SELECT count(*) FROM pg_stat_activity WHERE usename = '"+loadUser+"'", fmt.Sprint(d.sessions()))
	})
	if err != nil {
		stop()
		return nil, err
	}
	if d.writers > 0 {
		clock.Sleep(ctx, warmUp)
	}
	return stop, nil
}
