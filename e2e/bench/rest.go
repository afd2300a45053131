package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

const (
	restTarget = 7
	// restClients keep two cores busy, yet are too few to overflow a short accept queue.
	restClients = 6
)

var restDocuments = []string{"/patroni", "/cluster", "/metrics", "/config", "/history"}

// restFigures are one system's.
type restFigures struct {
	// gaps has, for each run, the time between answers to /primary; bareGaps those of a bare server on the same host.
	gaps, bareGaps []time.Duration
	documents      map[string]time.Duration
}

// studyREST loads the primary's REST API with wrk, on a new connection for each request.
func studyREST(ctx context.Context, p plan) error {
	ours, theirs, err := besidePatroni(p, func(s system) (f *restFigures, err error) {
		err = withCluster(ctx, s, lab.Options{}, func(l *lab.Lab) error {
			f, err = measureREST(ctx, l, s, p.runs)
			return err
		})
		return f, err
	})
	if err != nil {
		return fmt.Errorf("rest: %w", err)
	}
	header(fmt.Sprintf("`GET /primary` on new connections, %d at once", restClients), "Answers a second", "Slowest run", "Times Patroni's", "Target")
	show := func(title string, gaps []time.Duration, judged bool) {
		times, target := "", ""
		if theirs != nil {
			ratio := median(theirs.gaps).Seconds() / median(gaps).Seconds()
			if times = fmt.Sprintf("%.1f", ratio); judged {
				target = judge(fmt.Sprint(restTarget), ratio >= restTarget)
			}
		}
		row(title, fmt.Sprintf("%.0f", 1/median(gaps).Seconds()), fmt.Sprintf("%.0f", 1/slices.Max(gaps).Seconds()), times, target)
	}
	show("pgbaton", ours.gaps, true)
	show("A bare Go server", ours.bareGaps, false)
	if theirs != nil {
		show(rivalName, theirs.gaps, false)
	}
	header("One request on a new connection, mean", "pgbaton", rivalName)
	for _, path := range restDocuments {
		rival := notMeasured
		if theirs != nil {
			rival = inMilliseconds(theirs.documents[path])
		}
		row("`GET "+path+"`", inMilliseconds(ours.documents[path]), rival)
	}
	return nil
}

func measureREST(ctx context.Context, l *lab.Lab, s system, runs int) (*restFigures, error) {
	primary, err := waitWhole(ctx, l)
	if err != nil {
		return nil, err
	}
	bare, err := startBareServer(ctx, primary)
	if err != nil {
		return nil, err
	}
	defer func() { _ = bare.Close() }()
	f, address := &restFigures{documents: map[string]time.Duration{}}, primary.IP+":8008"
	for range runs {
		gap, err := timeAnswers(ctx, l, address+"/primary", restClients, "2s")
		if err != nil {
			return nil, err
		}
		log.Printf("%s, /primary: %.0f a second", s.name, 1/gap.Seconds())
		if f.gaps = append(f.gaps, gap); s.isPgbaton() {
			if gap, err = timeAnswers(ctx, l, bare.Addr+"/primary", restClients, "2s"); err != nil {
				return nil, err
			}
			f.bareGaps = append(f.bareGaps, gap)
		}
	}
	for _, path := range restDocuments {
		if f.documents[path], err = timeAnswers(ctx, l, address+path, 1, "1s"); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// startBareServer has net/http, with its default settings, repeat the node's answer to /primary.
func startBareServer(ctx context.Context, node *lab.Host) (*http.Server, error) {
	_, answer, err := node.Get(ctx, "/primary")
	if err != nil {
		return nil, err
	}
	listener, err := node.Listen()
	if err != nil {
		return nil, err
	}
	server := &http.Server{Addr: listener.Addr().String(), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, answer)
	})}
	go func() { _ = server.Serve(listener) }()
	return server, nil
}

var wrkRate = regexp.MustCompile(`Requests/sec:\s+([0-9.]+)`)

// timeAnswers returns the mean time between answers, all of which must be successes.
func timeAnswers(ctx context.Context, l *lab.Lab, target string, clients int, duration string) (time.Duration, error) {
	// Closed connections would otherwise use up the client's ports, and the search for a free one be what is timed.
	if _, err := l.Clients.RunAsRoot(ctx, "sh", "-c", "echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets"); err != nil {
		return 0, err
	}
	out, err := l.Clients.Run(ctx, "wrk", "--threads=1", fmt.Sprint("--connections=", clients), "--duration="+duration,
		"--header=Connection: close", "http://"+target)
	if err != nil {
		return 0, err
	}
	var rate float64
	if match := wrkRate.FindStringSubmatch(out); match != nil {
		rate, err = strconv.ParseFloat(match[1], 64)
	}
	if err != nil || rate == 0 || strings.Contains(out, "Non-2xx") {
		return 0, fmt.Errorf("%s did not answer every request with success:\n%s", target, out)
	}
	return time.Duration(float64(time.Second) / rate), nil
}
