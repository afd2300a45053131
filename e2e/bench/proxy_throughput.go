package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/clock"
)

const (
	// directRuns are few, since the direct rate is only for scale.
	directRuns      = 2
	idleConnections = 5000
	idleTargetMB    = 100
)

// plainHAProxy does nothing but pass bytes: no log and no checks.
const plainHAProxy = `global
  maxconn 1000
defaults
  mode tcp
  timeout connect 5s
  timeout client 1h
  timeout server 1h
listen primary
  bind %s
  server primary %s
`

// selectPaths are the ways that are compared.
type selectPaths struct{ direct, proxy, haproxy selectPath }

// A selectPath is one way to the primary. Its job is nil for the direct one.
type selectPath struct {
	name, address string
	job           *lab.Job
}

func proxyThroughput(ctx context.Context, p plan) error {
	options := lab.Options{
		Nodes: 1, Dynamic: lab.Settings{"postgresql.parameters.max_connections": 450},
		// A password's cost would hide the proxies' in the runs that reconnect.
		Local: trustAll(),
	}
	return withCluster(ctx, system{name: "pgbaton"}, options, func(l *lab.Lab) error {
		paths, err := openSelectPaths(ctx, l)
		if err != nil {
			return err
		}
		header("pgbench -S, median transactions a second", "Direct", "pgbaton proxy", "HAProxy", "Proxy ÷ HAProxy, median of rounds", "Mean, ± 2 standard errors",
			"Proxy's CPU a transaction", "HAProxy's", "Target")
		for _, load := range []struct {
			title string
			args  []string
		}{
			{"1 client", []string{"--client=1"}},
			{"16 clients", []string{"--client=16", "--jobs=2"}},
			{"200 clients", []string{"--client=200", "--jobs=2", "--time=2"}}, // connecting takes much of the first second
			{"4 clients, a connection for each (-C)", []string{"--client=4", "--jobs=2", "--connect"}},
		} {
			if err := paths.compare(ctx, l, p.runs, load.title, load.args); err != nil {
				return err
			}
		}
		return measureIdleConnections(ctx, l)
	})
}

func openSelectPaths(ctx context.Context, l *lab.Lab) (*selectPaths, error) {
	direct, balanced := net.JoinHostPort(l.Nodes[0].IP, "5432"), net.JoinHostPort(l.Clients.IP, "6000")
	if err := fill(ctx, l, l.Nodes[0], megabytesPerScale); err != nil {
		return nil, err
	}
	proxy, err := l.StartProxy(ctx)
	if err != nil {
		return nil, err
	}
	config := filepath.Join(l.Shared, "plain-haproxy.cfg")
	if err := os.WriteFile(config, fmt.Appendf(nil, plainHAProxy, balanced, direct), 0o644); err != nil {
		return nil, err
	}
	haproxy, err := l.Clients.Start("haproxy", "-db", "-f", config)
	if err != nil {
		return nil, err
	}
	starting, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err = lab.Until(starting, func() error {
		_, err := l.Clients.Run(starting, "psql", "postgres://"+balanced, "--command=")
		return err
	})
	return &selectPaths{
		direct:  selectPath{"direct", direct, nil},
		proxy:   selectPath{"proxy", proxy.Primary, proxy.Job},
		haproxy: selectPath{"HAProxy", balanced, haproxy},
	}, err
}

// compare runs the two proxies back to back in each round, and swaps their order in
// the next. The machine's speed drifts by more than they differ, but slowly.
func (p *selectPaths) compare(ctx context.Context, l *lab.Lab, runs int, title string, args []string) error {
	var direct, proxy, haproxy selectSeries
	for range directRuns { // these also warm the server up
		if err := direct.add(ctx, l, p.direct, args); err != nil {
			return err
		}
	}
	var ratios []float64
	for round := range 2 * max(1, runs*3/4) {
		turns := []func() error{
			func() error { return proxy.add(ctx, l, p.proxy, args) },
			func() error { return haproxy.add(ctx, l, p.haproxy, args) },
		}
		if err := errors.Join(turns[round%2](), turns[1-round%2]()); err != nil {
			return err
		}
		ratios = append(ratios, proxy.rates[round]/haproxy.rates[round])
		log.Printf("proxy-throughput, %s: %.0f a second, and HAProxy %.0f", title, proxy.rates[round], haproxy.rates[round])
	}
	mean, margin := pairedRatio(proxy.rates, haproxy.rates)
	row(title, direct.rate(), proxy.rate(), haproxy.rate(), fmt.Sprintf("%.3f", median(ratios)), fmt.Sprintf("%.3f ± %.3f", mean, margin),
		proxy.cost(), haproxy.cost(), judge("HAProxy's rate", median(ratios) >= 1))
	return nil
}

// A selectSeries is one path's runs under one load.
type selectSeries struct {
	rates []float64
	// cpu is summed over the runs, since the kernel tells it only to 10 ms.
	cpu          time.Duration
	transactions int
}

func (s *selectSeries) rate() string { return fmt.Sprintf("%.0f", median(s.rates)) }

func (s *selectSeries) cost() string {
	return fmt.Sprintf("%.1f µs", s.cpu.Seconds()*1e6/float64(s.transactions))
}

func (s *selectSeries) add(ctx context.Context, l *lab.Lab, path selectPath, args []string) error {
	before, beforeErr := path.cpu()
	count, rate, err := pgbench(ctx, l, slices.Concat([]string{"--select-only"}, args, []string{"postgres://" + path.address})...)
	after, afterErr := path.cpu()
	if err := errors.Join(beforeErr, err, afterErr); err != nil {
		return fmt.Errorf("%s, %v: %w", path.name, args, err)
	}
	s.rates, s.cpu, s.transactions = append(s.rates, rate), s.cpu+after-before, s.transactions+count
	return nil
}

func (p selectPath) cpu() (used time.Duration, err error) {
	if p.job != nil {
		used, _, err = p.job.Cost()
	}
	return used, err
}

// measureIdleConnections uses an echo server, since PostgreSQL would need a process for each.
func measureIdleConnections(ctx context.Context, l *lab.Lab) error {
	ctx, cancel := context.WithTimeout(ctx, healTimeout)
	defer cancel()
	member, err := startEchoMember(ctx, l)
	if err != nil {
		return err
	}
	proxy, err := l.Clients.StartProxy(ctx, 5010, "--member", member, fmt.Sprint("--max-connections=", idleConnections))
	if err != nil {
		return err
	}
	greeting, err := (&pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersion30, Parameters: map[string]string{"user": "idle"}}).Encode(nil)
	if err != nil {
		return err
	}
	for range idleConnections {
		conn, err := l.Dial(ctx, "tcp", proxy.Primary)
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		if _, err := conn.Write(greeting); err != nil {
			return err
		}
		echo := make([]byte, len(greeting))
		if _, err := io.ReadFull(conn, echo); err != nil || !slices.Equal(echo, greeting) {
			return fmt.Errorf("an idle connection was answered with %q (%w)", echo, err)
		}
	}
	_, memory, err := proxy.Cost()
	if err != nil {
		return err
	}
	megabytes := float64(memory) / 1e6
	header("Idle connections", "The proxy's memory (PSS)", "Target")
	row(fmt.Sprint(idleConnections), fmt.Sprintf("%.0f MB", megabytes), judge(fmt.Sprint(idleTargetMB, " MB"), megabytes < idleTargetMB))
	return nil
}

// startEchoMember returns the URL of a primary whose server repeats what it is sent. It lasts as long as ctx.
func startEchoMember(ctx context.Context, l *lab.Lab) (string, error) {
	var listeners [2]net.Listener
	for i := range listeners {
		listener, err := l.Listen()
		if err != nil {
			return "", err
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		listeners[i] = listener
	}
	server, rest := listeners[0], listeners[1]
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			go func() {
				// Wrapped, so that io.Copy takes no pipe for each connection.
				_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 64))
				_ = conn.Close()
			}()
		}
	}()
	announcement := api.Announcement{Scope: "idle", Name: "echo", Address: server.Addr().String(), Writable: true}
	go func() {
		_ = http.Serve(rest, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/x-ndjson")
			for ctx.Err() == nil && json.NewEncoder(w).Encode(announcement) == nil && http.NewResponseController(w).Flush() == nil {
				clock.Sleep(ctx, time.Second)
			}
		}))
	}()
	return "http://" + rest.Addr().String(), nil
}
