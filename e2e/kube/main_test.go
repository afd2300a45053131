//go:build kubernetes

package kube_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/kube"
)

var enforceGaps = flag.Bool("gaps", false, "fail if writes stop for longer than promised; for an idle machine")

// A step does something to a release. After it the release must become whole,
// have nothing stale, take writes, and hold every commit.
type step struct {
	name string
	do   func(*release)
	// promise, if set, bounds the longest pause in writes.
	promise time.Duration
}

// A report is a Markdown table of the steps.
type report struct{ strings.Builder }

func (r *report) add(name string, start time.Time, gap string) {
	fmt.Fprintf(&r.Builder, "| %-42s | %5.1f s | %-22s |\n", name, time.Since(start).Seconds(), gap)
}

func startCluster(t *testing.T) (*kube.Cluster, *report) {
	start, table := time.Now(), &report{}
	cluster, err := kube.Start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	table.add("start Kubernetes and load the images", start, "")
	t.Cleanup(func() {
		if t.Failed() || os.Getenv("PGBATON_KEEP") != "" {
			saveLogs(t, cluster)
		}
		if err := cluster.Close(); err != nil {
			t.Error(err)
		}
		table.add("in all", start, "")
		fmt.Printf("\n| %-42s | %-7s | %-22s |\n|---|---|---|\n%s\n", "Step", "Took", "Longest gap in writes", table)
	})
	return cluster, table
}

// play installs a release, and takes it through steps under continuous writes. It stops at the first that fails.
func (r *release) play(t *testing.T, table *report, install step, steps ...step) {
	start := time.Now()
	r.t = t
	install.do(r)
	r.startWriting(t.Context())
	defer r.writes.Stop()
	r.settle()
	table.add(install.name, start, "")
	for _, step := range steps {
		if !t.Run(step.name, func(t *testing.T) { r.take(t, step, table) }) {
			t.FailNow()
		}
	}
	r.t = t
	t.Logf("All %d acknowledged commits are on every member.", r.audited)
}

func (r *release) take(t *testing.T, step step, table *report) {
	r.t = t
	start := time.Now()
	step.do(r)
	r.settle()
	gap := r.writes.LongestGap(start, time.Now())
	text := fmt.Sprintf("%.2f s", gap.Seconds())
	if step.promise > 0 {
		text += fmt.Sprintf(" (limit %.0f s)", step.promise.Seconds())
		if *enforceGaps && gap >= step.promise {
			t.Errorf("writes stopped for %s", text)
		}
	}
	table.add(step.name, start, text)
}

func (r *release) settle() {
	r.t.Helper()
	r.eventually(r.whole)
	r.eventually(r.nothingStale)
	r.awaitWrite()
	r.audited = r.audit(r.writes)
	r.neverRestarted()
}

// saveLogs shows how things stand, and copies the logs of the node and of every container there has been.
func saveLogs(t *testing.T, cluster *kube.Cluster) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "pgbaton-logs-kube-")
	if err != nil {
		t.Error(err)
		return
	}
	const script = `kubectl get events --sort-by=.lastTimestamp >"$2/events.log"; cp "$1"/*.log "$1"/kept/* "$2"
		kubectl get pods -o wide; kubectl logs --selector "app.kubernetes.io/component in (postgresql,hook,test)" --prefix --tail 10`
	state, err := cluster.Run(ctx, "sh", "-c", script, "sh", filepath.Join(cluster.Dir, "log"), dir)
	// A pod may vanish while its log is read, which is no failure of the chart.
	if err != nil {
		state = err.Error()
	}
	if t.Failed() {
		t.Log("\n" + state)
	}
	t.Logf("The logs are in %s.", dir)
}
