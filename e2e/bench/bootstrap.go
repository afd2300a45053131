package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/clock"
)

const (
	bootstrapTarget = 1.5
	// formingPause is how often a forming cluster is looked at. A refused login costs PostgreSQL a process.
	formingPause = 10 * time.Millisecond
)

// studyBootstrap times the way from empty directories to a primary with two streaming standbys.
func studyBootstrap(ctx context.Context, p plan) error {
	ours, theirs, err := besidePatroni(p, func(s system) (c comparison, err error) {
		for range p.runs {
			if err := c.bootstrapOnce(ctx, s); err != nil {
				return c, err
			}
		}
		return c, nil
	})
	if err != nil {
		return fmt.Errorf("bootstrap: %w", err)
	}
	header("Empty directories to a primary and two streaming standbys", "Median", "Worst", "Times the bare programs", "Target")
	ratio := func(times []time.Duration) float64 { return median(times).Seconds() / median(ours.bare).Seconds() }
	show := func(title string, times []time.Duration, target string) {
		row(title, seconds(median(times)), seconds(slices.Max(times)), fmt.Sprintf("%.2f", ratio(times)), target)
	}
	show("`initdb`, two `pg_basebackup`s at once, three starts", ours.bare, "")
	show("pgbaton", ours.agent, judge(fmt.Sprint(bootstrapTarget), ratio(ours.agent) <= bootstrapTarget))
	if len(theirs.agent) > 0 {
		show(rivalName, theirs.agent, "")
	}
	return nil
}

// bootstrapOnce uses a new lab, whose etcd is already up. In pgbaton's, the bare programs go first.
func (c *comparison) bootstrapOnce(ctx context.Context, s system) (err error) {
	ctx, cancel := context.WithTimeout(ctx, healTimeout)
	defer cancel()
	l, err := lab.New(ctx, lab.Options{Patroni: s.patroni, Dynamic: s.dynamic})
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			log.Printf("%s: %v\n%s", s.name, err, l.Postmortem())
		}
		err = errors.Join(err, l.Close())
	}()
	if s.isPgbaton() {
		bare := bareCluster{l, filepath.Join(l.Home, "bare")}
		took, err := timeForming(ctx, l, bare.form)
		if err := errors.Join(err, bare.remove(ctx)); err != nil {
			return err
		}
		log.Printf("bare programs, bootstrap: %s", seconds(took))
		c.bare = append(c.bare, took)
	}
	took, err := timeForming(ctx, l, func(context.Context) error { return l.StartAgents() })
	if err != nil {
		return err
	}
	log.Printf("%s, bootstrap: %s", s.name, seconds(took))
	c.agent = append(c.agent, took)
	_, err = waitWhole(ctx, l)
	return err
}

// timeForming times begin, and the wait until any node streams to all the others.
func timeForming(ctx context.Context, l *lab.Lab, begin func(context.Context) error) (time.Duration, error) {
	// No timing pays for another's writes.
	if _, err := l.Clients.Run(ctx, "sync", "--file-system", l.Home); err != nil {
		return 0, err
	}
	watching, stop := context.WithCancel(ctx)
	defer stop()
	formed, start := make(chan time.Duration, len(l.Nodes)), time.Now()
	for _, node := range l.Nodes {
		go func() {
			for ; watching.Err() == nil; clock.Sleep(watching, formingPause) {
				if awaitStandbys(watching, node, len(l.Nodes)-1) == nil {
					formed <- time.Since(start)
					return
				}
			}
		}()
	}
	if err := begin(ctx); err != nil {
		return 0, err
	}
	select {
	case took := <-formed:
		return took, nil
	case <-ctx.Done():
		return 0, fmt.Errorf("waiting for the standbys to stream: %w", ctx.Err())
	}
}

// awaitStandbys waits, on one session, until so many standbys stream from a node.
func awaitStandbys(ctx context.Context, node *lab.Host, standbys int) error {
	conn, err := node.Connect(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	// A base backup's WAL stream has no replay position.
	const query = "SELECT FROM pg_stat_replication WHERE state = 'streaming' AND replay_lsn IS NOT NULL"
	for {
		results, err := conn.Exec(ctx, query).ReadAll()
		if err != nil || len(results[0].Rows) == standbys {
			return err
		}
		clock.Sleep(ctx, formingPause)
	}
}

// A bareCluster is made by shell scripts, with the options that the agents use.
type bareCluster struct {
	*lab.Lab
	dir string
}

const (
	barePrimaryScript = `set -e
initdb --encoding=UTF8 --auth=scram-sha-256 --username="$PGUSER" --pwfile=<(echo "$PGPASSWORD") "$1"
echo 'host all all all scram-sha-256
host replication all all scram-sha-256' >>"$1/pg_hba.conf"
echo "listen_addresses = '0.0.0.0'
unix_socket_directories = '$HOME'
wal_keep_size = 128MB
wal_log_hints = on" >>"$1/postgresql.conf"
postgres -D "$1" &>"$1.log" &
until grep -qs '^ready' "$1/postmaster.pid"; do kill -0 $!; sleep 0.005; done`
	bareStandbyScript = `set -e
pg_basebackup --pgdata="$1" --host="$2" --checkpoint=fast --wal-method=stream --write-recovery-conf
postgres -D "$1" &>"$1.log" &`
)

func (b bareCluster) form(ctx context.Context) error {
	primary := b.Nodes[0]
	if _, err := primary.Run(ctx, "bash", "-c", barePrimaryScript, "primary", b.dir); err != nil {
		return err
	}
	var clones errgroup.Group
	for _, node := range b.Others(primary) {
		clones.Go(func() error {
			_, err := node.Run(ctx, "bash", "-c", bareStandbyScript, "standby", b.dir, primary.IP)
			return err
		})
	}
	return clones.Wait()
}

func (b bareCluster) remove(ctx context.Context) error {
	for _, node := range b.Nodes {
		if _, err := node.Run(ctx, "sh", "-c", `pg_ctl stop --mode=immediate --pgdata="$1" && rm -r "$1"`, "remove", b.dir); err != nil {
			return err
		}
	}
	return nil
}
