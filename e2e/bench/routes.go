package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/clock"
)

// A route is a way to the primary.
type route struct {
	name string
	// addresses are all tried at once.
	addresses []string
	// target is how much it may add to the direct gap.
	target time.Duration
}

// startRoutes starts the proxy and the shipped HAProxy configuration.
func startRoutes(ctx context.Context, l *lab.Lab) ([]route, error) {
	ctx, cancel := context.WithTimeout(ctx, healTimeout)
	defer cancel()
	if _, err := l.StartShippedHAProxy(); err != nil {
		return nil, err
	}
	proxy, err := l.Clients.StartProxy(ctx, 7000, l.ConfigFile)
	if err != nil {
		return nil, err
	}
	return []route{
		{"`pgbaton proxy`", []string{proxy.Primary}, 50 * time.Millisecond},
		{"HAProxy", []string{lab.HAProxyPrimary}, 300 * time.Millisecond},
	}, l.AwaitRoute(ctx, lab.HAProxyPrimary)
}

// studyRoutes times every route on the same faults, so that the differences are the routes' own.
func studyRoutes(ctx context.Context, p plan) error {
	return withCluster(ctx, system{name: "pgbaton"}, lab.Options{}, func(l *lab.Lab) error {
		routes, err := startRoutes(ctx, l)
		if err != nil {
			return err
		}
		direct := route{name: "Direct"}
		for _, node := range l.Nodes {
			direct.addresses = append(direct.addresses, net.JoinHostPort(node.IP, "5432"))
		}
		routes = slices.Insert(routes, 0, direct)
		header("Fault, with a new connection for each write", "Route", "Median gap", "Median over direct", "Worst over direct", "Target")
		for _, s := range allScenarios() {
			if !slices.Contains([]string{"switchover", "postgres-killed", "host-lost"}, s.name) {
				continue
			}
			gaps, extras := make([][]time.Duration, len(routes)), make([][]time.Duration, len(routes))
			for run := range p.runs {
				measured, err := timeRoutes(ctx, l, s.fault, routes)
				if err != nil {
					return fmt.Errorf("routes, %s: %w", s.name, err)
				}
				log.Printf("routes, %s, run %d: gaps %v", s.name, run+1, measured)
				for i, gap := range measured {
					gaps[i], extras[i] = append(gaps[i], gap), append(extras[i], gap-measured[0])
				}
			}
			row(s.title, direct.name, seconds(median(gaps[0])), "", "", "")
			for i := 1; i < len(routes); i++ {
				extra, target := median(extras[i]), routes[i].target
				row(s.title, routes[i].name, seconds(median(gaps[i])), seconds(extra), seconds(slices.Max(extras[i])),
					judge(fmt.Sprint(target.Seconds(), " s"), extra <= target))
			}
		}
		return nil
	})
}

// timeRoutes returns each route's longest gap between commits across one fault, which it then mends.
func timeRoutes(ctx context.Context, l *lab.Lab, harm fault, routes []route) (gaps []time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, healTimeout)
	defer cancel()
	primary, err := l.WaitWhole(ctx)
	if err != nil {
		return nil, err
	}
	_, err = primary.SQL(ctx, "CREATE TABLE IF NOT EXISTS routed ()")
	if err := errors.Join(err, primary.AvoidEtcdLead(ctx)); err != nil {
		return nil, err
	}
	writing, stop := context.WithCancel(ctx)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	records := make([]commits, len(routes))
	for i, r := range routes {
		for _, address := range r.addresses {
			clients.Go(func() { records[i].keepConnecting(writing, l, address) })
		}
	}
	allReach := func(reached func(ip string) bool) error {
		return lab.Until(ctx, func() error {
			for i := range records {
				if ip, _ := records[i].state(); ip == "" || !reached(ip) {
					return fmt.Errorf("%s has not reached the primary", routes[i].name)
				}
			}
			return nil
		})
	}
	if err := allReach(func(ip string) bool { return ip == primary.IP }); err != nil {
		return nil, err
	}
	clock.Sleep(ctx, time.Second+rand.N(time.Second))
	if err := harm(ctx, l, primary); err != nil {
		return nil, err
	}
	if err := allReach(func(ip string) bool { return ip != primary.IP }); err != nil {
		return nil, err
	}
	clock.Sleep(ctx, time.Second) // a second pause needs time to show
	for i := range records {
		_, gap := records[i].state()
		gaps = append(gaps, gap)
	}
	return gaps, primary.Mend(ctx)
}

// commits is what the clients of one route have seen.
type commits struct {
	mu      sync.Mutex
	server  string
	last    time.Time
	longest time.Duration
}

// state returns who took the last commit, and the longest gap so far.
func (c *commits) state() (server string, longest time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.server, max(c.longest, time.Since(c.last))
}

func (c *commits) note(server string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if c.server != "" {
		c.longest = max(c.longest, now.Sub(c.last))
	}
	c.server, c.last = server, now
}

const (
	connectPause = 10 * time.Millisecond
	// nextClient is when another client arrives while one still waits, as one on a lost host does.
	nextClient = 500 * time.Millisecond
)

// keepConnecting opens a connection for each write, one after another.
func (c *commits) keepConnecting(ctx context.Context, l *lab.Lab, address string) {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	for ctx.Err() == nil {
		turn, ended := context.WithTimeout(ctx, nextClient)
		attempts.Go(func() {
			defer ended()
			if server, err := l.Ask(ctx, address, "INSERT INTO routed DEFAULT VALUES RETURNING host(inet_server_addr())"); err == nil {
				c.note(server)
			}
		})
		<-turn.Done()
		clock.Sleep(ctx, connectPause)
	}
}
