package proxy

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/pgbaton/pgbaton/internal/manualtest"
)

func TestTheManualListsTheMetricsAndPaths(t *testing.T) {
	page := manualtest.Read(t, "docs/proxy.md")
	tracker := track(t, Options{}, &fakeDNS{})
	tracker.shows(t, "{")
	get := func(path string) manualtest.Text {
		answer := httptest.NewRecorder()
		tracker.handler(new(atomic.Bool)).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
		if answer.Code == http.StatusNotFound {
			t.Errorf("%s is not served", path)
		}
		return manualtest.Text(answer.Body.String())
	}
	for _, path := range page.Names(t, "Path") {
		get(path)
	}
	manualtest.Same(t, "metric", page.Names(t, "Metric"), get("/metrics").Find(regexp.MustCompile(`# TYPE pgbaton_proxy_(\w+)`)))
}
