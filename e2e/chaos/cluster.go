package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/ledger"
)

const (
	// clientPause lets the clients of several clusters share a small machine.
	clientPause = 15 * time.Millisecond
	// volumeMegabytes is the room on a volume that is not meant to be full.
	volumeMegabytes = 1024
	// asyncTTL is the shortest lease, on which asynchronous failover waits.
	asyncTTL = 20
)

// A cluster is a lab, its clients, and what has been done to it.
type cluster struct {
	*lab.Lab
	options options
	clients *ledger.Ledger
	// afflicted are the hosts with a fault in force. Each has one at a time,
	// so that undoing it undoes nothing else.
	afflicted map[*lab.Host]bool
	faults    []string
	thaws     []thaw
	// requests are switchovers and bulk writes on their way.
	requests sync.WaitGroup
}

func withCluster(ctx context.Context, o options, size int, use func(*cluster) error) (err error) {
	// Small volumes are in memory, so a soak does without them.
	small := o.soak == 0
	settings := lab.Options{Nodes: size, SmallSegments: small, SeparateWAL: small}
	switch o.mode {
	case "on":
		settings.Dynamic = lab.Settings{"synchronous_mode": true}
	case "off":
		settings.Dynamic = lab.Settings{"synchronous_mode": false, "ttl": asyncTTL, "loop_wait": 2, "retry_timeout": 3}
	}
	l, err := lab.New(ctx, settings)
	if err != nil {
		return err
	}
	c := &cluster{Lab: l, options: o, afflicted: map[*lab.Host]bool{}}
	defer func() {
		if err != nil {
			err = fmt.Errorf("%w\nSeed %d. Faults so far:\n%s\n%s", err, o.seed, strings.Join(c.faults, "\n"), l.Postmortem())
		}
		err = errors.Join(err, l.Close())
	}()
	for _, node := range l.Nodes {
		if small {
			if err := errors.Join(node.Mount(ctx, l.DataDir, volumeMegabytes), node.Mount(ctx, l.WALVolume, volumeMegabytes)); err != nil {
				return err
			}
		}
	}
	config := l.LedgerConfig()
	config.Read, config.Pause = true, clientPause
	if c.clients, err = ledger.Start(ctx, config); err != nil {
		return err
	}
	defer c.clients.Stop()
	if err := l.StartAgents(); err != nil {
		return err
	}
	if _, err := c.awaitService(ctx); err != nil {
		return err
	}
	if err := use(c); err != nil {
		return err
	}
	return c.finish(ctx)
}

func (c *cluster) logf(format string, args ...any) {
	log.Printf("%d nodes: %s", len(c.Nodes), fmt.Sprintf(format, args...))
}

// awaitService waits until the cluster is whole and takes commits.
func (c *cluster) awaitService(ctx context.Context) (*lab.Host, error) {
	ctx, cancel := context.WithTimeout(ctx, c.options.heal)
	defer cancel()
	c.requests.Wait()
	if _, err := c.clients.WaitAck(ctx, time.Now()); err != nil {
		return nil, errors.Join(c.agentsRun(), err)
	}
	primary, err := c.WaitWhole(ctx)
	return primary, errors.Join(c.agentsRun(), err)
}

// agentsRun finds an agent that has ended by itself, before a mend could hide that.
func (c *cluster) agentsRun() error {
	for _, node := range c.Nodes {
		if !c.afflicted[node] && !node.Agent.Running() {
			return fmt.Errorf("the agent on %s has exited", node)
		}
	}
	return nil
}

// lastWriter returns the node that acknowledged the latest commit.
func (c *cluster) lastWriter() *lab.Host {
	acks := c.clients.Acks()
	return c.Nodes[slices.IndexFunc(c.Nodes, func(h *lab.Host) bool { return h.Name == acks[len(acks)-1].Server })]
}

// audit checks the history so far against what the nodes hold.
func (c *cluster) audit(ctx context.Context, nodes ...*lab.Host) error {
	ctx, cancel := context.WithTimeout(ctx, c.options.heal)
	defer cancel()
	h := history{acks: c.clients.Acks(), sightings: c.clients.Sightings(), thaws: c.thaws}
	for _, node := range nodes {
		err := lab.Until(ctx, func() error {
			rows, err := c.clients.Rows(ctx, node.Name)
			if err == nil {
				h.tables = append(h.tables, table{node.Name, rows})
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return h.check()
}

// finish stops the clients and checks every node.
func (c *cluster) finish(ctx context.Context) error {
	if _, err := c.awaitService(ctx); err != nil {
		return err
	}
	c.clients.Stop()
	// The last commits may still be on their way to the standbys.
	settling, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	if err := lab.Until(settling, func() error { return c.audit(ctx, c.Nodes...) }); err != nil {
		return err
	}
	acks, sightings := c.clients.Acks(), c.clients.Sightings()
	if len(sightings) == 0 {
		return errors.New("the readers saw no row, so nothing is known of reads")
	}
	c.logf("no violation in %d faults, %d commits, %d rows read and %d timelines; %d clones",
		len(c.faults), len(acks), len(sightings), acks[len(acks)-1].Timeline, c.clones())
	return nil
}

// clones counts base backups, including the one that each standby begins with.
func (c *cluster) clones() int { return len(c.Log.Lines().Decisions().With("cloning")) }
