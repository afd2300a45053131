package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"maps"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/clock"
)

const (
	// idleSettling outlasts the WAL that PostgreSQL writes after its last transaction, and the news of it.
	idleSettling = 45 * time.Second
	idleWindow   = 40 * time.Second
	idleTries    = 4
	// switchoverEcho is how long after a cluster is whole its writes still count as the switchover's.
	switchoverEcho = 2 * time.Second
	// memoryTarget is a share of Patroni's.
	memoryTarget = 0.7
	fleet        = 1000
)

// An idleCluster is one column of the tables.
type idleCluster struct {
	*lab.Lab
	system system
	// nodes are the primary and a standby.
	nodes         []*lab.Host
	before, after idleCounters
	memory        []lab.Memory
	keys          map[string]lab.Key
	// switchoverWrites is a mean.
	switchoverWrites float64
}

type idleCounters struct {
	at                time.Time
	agent, postgreSQL []time.Duration
	etcd              lab.EtcdLoad
	wal               uint64
}

// studyIdle watches every cluster over the same window, beside an etcd that has no clients.
func studyIdle(ctx context.Context, p plan) (err error) {
	options := lab.Options{SeparateEtcd: true}
	bare, err := lab.New(ctx, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, bare.Close()) }()
	systems := slices.DeleteFunc(slices.Clone(p.systems), func(s system) bool { return s.name == "patroni" })
	if len(systems) > 1 { // it shows what heartbeats cost
		systems = append(systems, system{name: "pgbaton with half the heartbeats", dynamic: lab.Settings{"failover_timeout": 4}})
	}
	var clusters []*idleCluster
	var startRest func() error
	startRest = func() error {
		if len(clusters) == len(systems) {
			return compareIdle(ctx, p, &idleCluster{Lab: bare}, clusters)
		}
		next := systems[len(clusters)]
		return withCluster(ctx, next, options, func(l *lab.Lab) error {
			primary, err := waitWhole(ctx, l)
			if err != nil {
				return err
			}
			// Otherwise autovacuum gets round to the new catalogues during the window.
			if _, err := primary.Run(ctx, "vacuumdb", "--all", "--analyze", "--host", primary.IP); err != nil {
				return err
			}
			clusters = append(clusters, &idleCluster{Lab: l, system: next, nodes: []*lab.Host{primary, l.Others(primary)[0]}})
			return startRest()
		})
	}
	return startRest()
}

func compareIdle(ctx context.Context, p plan, bare *idleCluster, clusters []*idleCluster) (err error) {
	log.Printf("idle: settling for %s, then watching for %s", idleSettling, idleWindow)
	clock.Sleep(ctx, idleSettling)
	all := append([]*idleCluster{bare}, clusters...)
	// Members publish their WAL positions, so a window in which autovacuum wrote was not an idle one.
	for tries := 1; ; tries++ {
		if err := watchWindow(ctx, all); err != nil {
			return err
		}
		if tries == idleTries || !slices.ContainsFunc(clusters, func(c *idleCluster) bool { return c.before.wal != c.after.wal }) {
			break
		}
		log.Print("idle: PostgreSQL wrote WAL; watching again")
	}
	for _, c := range clusters {
		if err := c.weigh(ctx); err != nil {
			return err
		}
	}
	printIdleNodes(clusters)
	for _, c := range clusters {
		if err := c.switchOver(ctx, p.runs); err != nil {
			return err
		}
	}
	printEtcdLoad(bare, clusters)
	return nil
}

func watchWindow(ctx context.Context, all []*idleCluster) (err error) {
	for _, c := range all {
		if c.before, err = c.count(ctx); err != nil {
			return err
		}
	}
	clock.Sleep(ctx, idleWindow)
	for _, c := range all {
		if c.after, err = c.count(ctx); err != nil {
			return err
		}
	}
	return nil
}

// walPosition asks the agent, since a new session would add to PostgreSQL's processor time.
func (c *idleCluster) walPosition(ctx context.Context) (uint64, error) {
	var status struct{ Xlog struct{ Location uint64 } }
	if c.nodes == nil {
		return 0, nil
	}
	_, answer, err := c.nodes[0].Get(ctx, "/patroni")
	err = cmp.Or(err, json.Unmarshal([]byte(answer), &status))
	return status.Xlog.Location, err
}

func (c *idleCluster) count(ctx context.Context) (now idleCounters, err error) {
	if now.wal, err = c.walPosition(ctx); err != nil {
		return now, err
	}
	now.etcd, err = c.EtcdLoad(ctx)
	now.at = time.Now()
	for _, node := range c.nodes {
		agent, agentErr := node.CPU(lab.Supervision)
		server, serverErr := node.CPU(lab.PostgreSQL)
		now.agent, now.postgreSQL = append(now.agent, agent), append(now.postgreSQL, server)
		err = errors.Join(err, agentErr, serverErr)
	}
	return now, err
}

func (c *idleCluster) weigh(ctx context.Context) (err error) {
	for _, node := range c.nodes {
		memory, err := node.Memory(lab.Supervision)
		if err != nil {
			return err
		}
		c.memory = append(c.memory, memory)
	}
	c.keys, err = c.Keys(ctx)
	return err
}

func (c *idleCluster) switchOver(ctx context.Context, runs int) error {
	before, err := c.EtcdLoad(ctx)
	if err != nil {
		return err
	}
	primary := c.nodes[0]
	for range runs {
		if err := primary.Switchover(ctx, nil); err != nil {
			return err
		}
		if primary, err = waitWhole(ctx, c.Lab); err != nil {
			return err
		}
		clock.Sleep(ctx, switchoverEcho)
	}
	after, err := c.EtcdLoad(ctx)
	c.switchoverWrites = (after.Revision - before.Revision) / float64(runs)
	return err
}

func (c *idleCluster) perSecond(amount float64) float64 {
	return amount / c.after.at.Sub(c.before.at).Seconds()
}

func (c *idleCluster) percentOfCore(before, after time.Duration) float64 {
	return 100 * c.perSecond((after - before).Seconds())
}

// An idleFigure reads one cell of a row.
type idleFigure func(*idleCluster) float64

func idleCells(title, format string, clusters []*idleCluster, figure idleFigure) []string {
	cells := []string{title}
	for _, c := range clusters {
		cells = append(cells, fmt.Sprintf(format, figure(c)))
	}
	return cells
}

func idleHeader(title string, clusters []*idleCluster, last ...string) {
	columns := []string{title}
	for _, c := range clusters {
		columns = append(columns, c.system.name)
	}
	header(append(columns, last...)...)
}

func printIdleNodes(clusters []*idleCluster) {
	const megabyte, noTarget = 1 << 20, 0
	idleHeader(fmt.Sprintf("Idle for %.0f s", idleWindow.Seconds()), clusters, "Ratio", "Target")
	line := func(title, format string, target float64, figure idleFigure) {
		var ratio, verdict string
		if len(clusters) > 1 {
			share := figure(clusters[0]) / figure(clusters[1])
			if ratio = fmt.Sprintf("%.2f", share); target != noTarget {
				verdict = judge(fmt.Sprint(target), share <= target)
			}
		}
		row(append(idleCells(title, format, clusters, figure), ratio, verdict)...)
	}
	for i, role := range []string{"Primary", "Standby"} {
		line(role+": PSS of the agent's processes", "%.1f MB", memoryTarget, func(c *idleCluster) float64 { return c.memory[i].PSS / megabyte })
		line("… of which no file backs", "%.1f MB", noTarget, func(c *idleCluster) float64 { return c.memory[i].Anonymous / megabyte })
		line("… if three nodes share one machine", "%.1f MB", noTarget, func(c *idleCluster) float64 { return c.memory[i].LabPSS / megabyte })
		agent := func(c *idleCluster) float64 { return c.percentOfCore(c.before.agent[i], c.after.agent[i]) }
		server := func(c *idleCluster) float64 { return c.percentOfCore(c.before.postgreSQL[i], c.after.postgreSQL[i]) }
		line(role+": CPU, of one core", "%.3f%%", 1, func(c *idleCluster) float64 { return agent(c) + server(c) })
		line("… the agent's processes", "%.3f%%", noTarget, agent)
		line("… PostgreSQL", "%.3f%%", noTarget, server)
	}
	fmt.Println("\nPSS divides a page among the processes of one node only, as on a machine of its own. So each agent bears all of its\n" +
		"program or interpreter, and Patroni shares a library only with its own PostgreSQL.")
}

func printEtcdLoad(bare *idleCluster, clusters []*idleCluster) {
	idleHeader("Load of one cluster on etcd's three members", clusters, fmt.Sprintf("%d of pgbaton's, by multiplication", fleet))
	line := func(title, format string, figure idleFigure) {
		row(append(idleCells(title, format, clusters, figure), fmt.Sprintf("%.0f", fleet*figure(clusters[0])))...)
	}
	revisions := func(c *idleCluster) float64 { return c.after.etcd.Revision - c.before.etcd.Revision }
	proposals := func(c *idleCluster) float64 { return c.after.etcd.Proposals - c.before.etcd.Proposals }
	line("Revisions while idle", "%.0f", revisions)
	line("Raft proposals while idle", "%.0f", proposals)
	methods := map[string]bool{}
	for _, c := range clusters {
		for method, count := range c.after.etcd.Requests {
			if count > c.before.etcd.Requests[method] {
				methods[method] = true
			}
		}
	}
	for _, method := range slices.Sorted(maps.Keys(methods)) {
		line("`"+method+"` requests a second", "%.2f", func(c *idleCluster) float64 {
			return c.perSecond(c.after.etcd.Requests[method] - c.before.etcd.Requests[method])
		})
	}
	line("kB sent a second", "%.2f", func(c *idleCluster) float64 {
		return c.perSecond(c.after.etcd.SentBytes-c.before.etcd.SentBytes) / 1000
	})
	line("Connections", "%.0f", func(c *idleCluster) float64 { return c.after.etcd.Connections })
	line("Watches", "%.0f", func(c *idleCluster) float64 { return c.after.etcd.Watches })
	line("Leases", "%.0f", (*idleCluster).leases)
	line("kB stored", "%.1f", (*idleCluster).storedKilobytes)
	cpu := func(c *idleCluster) float64 { return c.percentOfCore(c.before.etcd.CPU, c.after.etcd.CPU) }
	line(fmt.Sprintf("CPU, in %% of one core, above the %.2f of an etcd with no clients", cpu(bare)), "%.2f",
		func(c *idleCluster) float64 { return cpu(c) - cpu(bare) })
	line("Revisions of one switchover", "%.1f", func(c *idleCluster) float64 { return c.switchoverWrites })
	fmt.Println("\n" + judge("No writes while idle", revisions(clusters[0])+proposals(clusters[0]) == 0))
}

func (c *idleCluster) leases() float64 {
	leases := map[int64]bool{}
	for _, key := range c.keys {
		leases[key.Lease] = true
	}
	delete(leases, 0)
	return float64(len(leases))
}

func (c *idleCluster) storedKilobytes() (total float64) {
	for name, key := range c.keys {
		total += float64(len(name)+len(key.Value)) / 1000
	}
	return total
}
