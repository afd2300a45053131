package api

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/manualtest"
)

func TestTheManualListsTheRoutes(t *testing.T) {
	page := manualtest.Read(t, "docs/rest-api.md")
	documented := page.Names(t, "Request")
	for _, path := range page.Names(t, "Path") {
		documented = append(documented, "GET "+path)
	}
	var actual []string
	node, _ := newPair(t)
	router, _ := (&server{node: node}).routes(http.NotFoundHandler()).(chi.Routes)
	err := chi.Walk(router, func(method, route string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		if method != http.MethodHead && method != http.MethodOptions && !strings.HasPrefix(route, agentsPrefix+"/") {
			actual = append(actual, method+" "+route)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	manualtest.Same(t, "route", documented, actual)
}

func TestTheManualListsTheMetrics(t *testing.T) {
	primary, standby := newPair(t)
	primary.update(withLogical)
	standby.update(func(s *Snapshot) { s.Stored.Takeovers.Latest = []cluster.Takeover{{}, {Planned: true}} })
	served := slices.Concat(slices.Collect(maps.Keys(primary.scrape(t))), slices.Collect(maps.Keys(standby.scrape(t))))
	manualtest.Same(t, "metric", manualtest.Read(t, "docs/monitoring.md").Names(t, "Metric"), served)

	for _, file := range []string{"contrib/alerts.yml", "docs/monitoring.md"} {
		for _, name := range manualtest.Read(t, file).Find(regexp.MustCompile(`\b((?:patroni|pgbaton)_[a-z_]+)`)) {
			if !slices.Contains(served, name) {
				t.Errorf("%s uses %s, which is not served", file, name)
			}
		}
	}
}
