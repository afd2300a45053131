// Package demo runs a throwaway three-node cluster and its proxy on this host, to
// try out or to put through a failover drill.
package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pginstall"
	"github.com/pgbaton/pgbaton/internal/proxy"
)

const (
	scope = "demo"
	// patience bounds every wait for the cluster.
	patience     = 2 * time.Minute
	pollInterval = 100 * time.Millisecond
)

// Options say what kind of demo to run.
type Options struct {
	// Agent is the path of the program pgbaton.
	Agent string
	// Drill kills the primary under load, reports what that cost, and returns.
	Drill bool
	// BinDir holds PostgreSQL's programs; empty to look for them.
	BinDir string
	Out    io.Writer
}

type demo struct {
	Options
	dir, etcdAddr, password string
	nodes                   []*node
	proxy                   *proxy.Proxy
}

// Run runs the demo until ctx ends, a signal comes or the drill is over. It
// then removes its files and ends every child of this process, so the caller
// must have none of its own.
func Run(ctx context.Context, opts Options) (err error) {
	ctx, stopSignals := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stopSignals()
	// The agents' parent-death signal is tied to the thread that starts them.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	d := &demo{Options: opts, password: rand.Text()}
	if d.BinDir == "" {
		d.BinDir, err = pginstall.Find()
	} else {
		d.BinDir, err = filepath.Abs(d.BinDir)
	}
	if err != nil {
		return err
	}
	if d.dir, err = os.MkdirTemp("", "pgbaton-demo-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(d.dir)) }()
	d.printf("Starting etcd and three nodes in %s\n", d.dir)
	etcd, err := startEtcd(ctx, d.dir)
	if err != nil {
		return fmt.Errorf("starting etcd: %w", err)
	}
	defer etcd.Close()
	d.etcdAddr = etcd.Clients[0].Addr().String()

	defer func() { err = errors.Join(err, d.stopNodes()) }()
	if err := d.startNodes(); err != nil {
		return err
	}
	primary, err := d.awaitWhole(ctx)
	if err != nil {
		return err
	}
	stopProxy, err := d.startProxy(ctx)
	if err != nil {
		return fmt.Errorf("starting the proxy: %w", err)
	}
	defer stopProxy()
	if d.Drill {
		return d.drill(ctx, primary)
	}
	d.suggest(primary)
	<-ctx.Done()
	d.printf("\nStopping, and removing %s\n", d.dir)
	return nil
}

func (d *demo) printf(format string, args ...any) { _, _ = fmt.Fprintf(d.Out, format, args...) }

func (d *demo) suggest(primary *node) {
	d.printf(`%[1]s is the primary, with two quorum standbys. The proxy leads to the primary
on %[3]s, and to the standbys on %[7]s. In another terminal, try:

  export PGPASSFILE=%[2]s/client.pgpass
  %[5]s postgresql://postgres@%[3]s/postgres
  %[5]s postgresql://postgres@%[7]s/postgres -c 'select pg_is_in_recovery()'
  %[6]s -c %[2]s/%[1]s.yml list
  %[6]s -c %[2]s/%[1]s.yml switchover --force
  curl http://%[4]s/cluster
  curl http://%[8]s/health
  kill -9 $(head -1 %[2]s/%[1]s/postmaster.pid)   # crash %[1]s
  tail -f %[2]s/*.log

Ctrl-C stops everything and deletes the data.
`, primary.name, d.dir, d.proxy.Primary, primary.apiAddr,
		command("psql", d.BinDir), command("pgbatonctl", filepath.Dir(d.Agent)), d.proxy.Replica, d.proxy.HTTP)
}

// command returns how to call a program that lies in dir, and perhaps not on PATH.
func command(name, dir string) string {
	path, err := filepath.Abs(filepath.Join(dir, name))
	if _, missing := exec.LookPath(name); missing == nil || err != nil {
		return name
	}
	return path
}

// awaitWhole returns the primary once both standbys stream from it and vote.
func (d *demo) awaitWhole(ctx context.Context) (primary *node, err error) {
	err = d.await(ctx, "a primary and two quorum standbys", func(ctx context.Context) bool {
		primary = nil
		standbys := 0
		for _, n := range d.nodes {
			switch status, err := n.client().Status(ctx); {
			case err != nil, status.State != cluster.StateRunning, status.Unlocked:
			case status.Role == cluster.RolePrimary:
				primary = n
			case status.QuorumStandby && status.ReplicationState == "streaming":
				standbys++
			}
		}
		return primary != nil && standbys == len(d.nodes)-1
	})
	return primary, err
}

// await polls until done. Its error quotes the logs, which are about to be deleted.
func (d *demo) await(ctx context.Context, what string, done func(context.Context) bool) error {
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !done(limited) {
		for _, n := range d.nodes {
			select {
			case <-n.exited:
				return fmt.Errorf("the agent of %s ended (%s)%s", n.name, n.agent.ProcessState, n.logTail())
			default:
			}
		}
		select {
		case <-time.After(pollInterval):
		case <-limited.Done():
			if ctx.Err() != nil {
				return fmt.Errorf("interrupted while waiting for %s", what)
			}
			var logs strings.Builder
			for _, n := range d.nodes {
				logs.WriteString(n.logTail())
			}
			return fmt.Errorf("waited %s in vain for %s%s", patience, what, &logs)
		}
	}
	return nil
}

func (n *node) client() api.Client { return api.Client{URL: "http://" + n.apiAddr} }
