package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/clock"
)

const (
	selectSeconds   = 2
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

// A selectPath is one way to the primary. Its job is nil for the direct one.
type selectPath struct {
	name, address string
	job           *lab.Job
}

func proxyThroughput(ctx context.Context, p plan) error {
	options := lab.Options{
		Nodes: 1, Dynamic: lab.Settings{"postgresql.parameters.max_connections": 450},
		// A password's cost would hide the proxies' in the runs that reconnect.
		Local: lab.Settings{"postgresql.pg_hba": []string{"local all all trust", "host all all all trust", "host replication all all trust"}},
	}
	return withCluster(ctx, system{name: "pgbaton"}, options, func(l *lab.Lab) error {
		paths, err := openSelectPaths(ctx, l)
		if err != nil {
			return err
		}
		header("pgbench -S, median transactions a second", "Direct", "pgbaton proxy", "HAProxy", "Proxy's CPU a transaction", "HAProxy's", "Target")
		for _, load := range []struct {
			title string
			args  []string
		}{
			{"1 client", []string{"--client=1"}},
			{"16 clients", []string{"--client=16", "--jobs=2"}},
			{"200 clients", []string{"--client=200", "--jobs=2"}},
			{"4 clients, a connection for each (-C)", []string{"--client=4", "--jobs=2", "--connect"}},
		} {
			if err := compareSelects(ctx, l, paths, p.runs, load.title, load.args); err != nil {
				return err
			}
		}
		return measureIdleConnections(ctx, l)
	})
}

func openSelectPaths(ctx context.Context, l *lab.Lab) ([]selectPath, error) {
	direct, balanced := net.JoinHostPort(l.Nodes[0].IP, "5432"), net.JoinHostPort(l.Clients.IP, "6000")
	if _, err := l.Clients.Run(ctx, "pgbench", "--initialize", "--quiet", "postgres://"+direct); err != nil {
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
	return []selectPath{{"direct", direct, nil}, {"proxy", proxy.Primary, proxy.Job}, {"HAProxy", balanced, haproxy}}, err
}

// compareSelects takes the paths in turn, from another one in each run, so that drift favours none.
func compareSelects(ctx context.Context, l *lab.Lab, paths []selectPath, runs int, title string, args []string) error {
	rates, costs := make([][]float64, len(paths)), make([][]time.Duration, len(paths))
	for run := range runs {
		for turn := range paths {
			i := (run + turn) % len(paths)
			rate, cost, err := paths[i].measure(ctx, l, args)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", paths[i].name, title, err)
			}
			log.Printf("proxy-throughput, %s, %s: %.0f a second, %v each", title, paths[i].name, rate, cost)
			rates[i], costs[i] = append(rates[i], rate), append(costs[i], cost)
		}
	}
	middle := func(i int) float64 {
		slices.Sort(rates[i])
		return (rates[i][(runs-1)/2] + rates[i][runs/2]) / 2
	}
	rate := func(i int) string { return fmt.Sprintf("%.0f", middle(i)) }
	cost := func(i int) string { return fmt.Sprintf("%.1f µs", median(costs[i]).Seconds()*1e6) }
	row(title, rate(0), rate(1), rate(2), cost(1), cost(2), judge("HAProxy's rate", middle(1) >= middle(2)))
	return nil
}

var selectResult = regexp.MustCompile(`(?s)actually processed: ([1-9]\d*).*tps = ([\d.]+)`)

// measure returns transactions a second, and the path's own processor time for each.
func (s selectPath) measure(ctx context.Context, l *lab.Lab, args []string) (rate float64, cost time.Duration, err error) {
	used := func() (cpu time.Duration, err error) {
		if s.job != nil {
			cpu, _, err = s.job.Cost()
		}
		return cpu, err
	}
	before, err := used()
	if err != nil {
		return 0, 0, err
	}
	command := slices.Concat([]string{"pgbench", "--select-only", "--no-vacuum", fmt.Sprint("--time=", selectSeconds)}, args, []string{"postgres://" + s.address})
	output, err := l.Clients.Run(ctx, command...)
	if err != nil {
		return 0, 0, err
	}
	result := selectResult.FindStringSubmatch(output)
	if result == nil {
		return 0, 0, fmt.Errorf("pgbench gave no result:\n%s", output)
	}
	count, _ := strconv.Atoi(result[1]) // the pattern admits only numbers
	rate, _ = strconv.ParseFloat(result[2], 64)
	after, err := used()
	return rate, (after - before) / time.Duration(count), err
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
