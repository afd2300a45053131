package proxy

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/proxy/relay"
)

// Health is the body of /health.
type Health struct {
	Scope string `json:"scope"`
	// Ready says that some member has been heard from, however long ago.
	Ready bool `json:"ready"`
	// Primary is nil while new connections are held.
	Primary  *relay.Server  `json:"primary"`
	Replicas []relay.Server `json:"replicas"`
	Members  []MemberHealth `json:"members"`
}

// MemberHealth is what the proxy knows of one REST address.
type MemberHealth struct {
	At      netip.AddrPort `json:"at"`
	Name    string         `json:"name,omitempty"`
	InTouch bool           `json:"in_touch"`
	Polled  bool           `json:"polled,omitempty"`
	Term    uint64         `json:"term,omitempty"`
	Lag     *cluster.Lag   `json:"lag,omitempty"`
	Problem string         `json:"problem,omitempty"`
}

func (t *tracker) describeHealth(routes *relay.Routes) *Health {
	health := &Health{Ready: t.health.Load().Ready, Replicas: append([]relay.Server{}, routes.Replicas...), Members: []MemberHealth{}}
	if scope := t.scope.Load(); scope != nil {
		health.Scope = *scope
	}
	if routes.Open {
		health.Primary = &routes.Leader
	}
	for _, e := range t.endpoints {
		member := MemberHealth{At: e.address, InTouch: e.inTouch, Polled: e.polled, Problem: e.problem}
		if e.Announcement != nil {
			health.Ready = true
			member.Name, member.Term, member.Lag = e.Name, e.Term, e.Lag
			if !e.server.Address.IsValid() {
				member.Problem = cmp.Or(member.Problem, "its server's address does not resolve: "+e.Address)
			}
		}
		health.Members = append(health.Members, member)
	}
	slices.SortFunc(health.Members, func(a, b MemberHealth) int { return a.At.Compare(b.At) })
	return health
}

func (t *tracker) handler(draining *atomic.Bool) http.Handler {
	answer := func(w http.ResponseWriter, well bool) {
		if !well || draining.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{t}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.HandleFunc("/liveness", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/readiness", func(w http.ResponseWriter, _ *http.Request) { answer(w, t.health.Load().Ready) })
	mux.HandleFunc("/health", func(w http.ResponseWriter, _ *http.Request) {
		health := t.health.Load()
		w.Header().Set("Content-Type", "application/json")
		answer(w, health.Primary != nil)
		_ = json.NewEncoder(w).Encode(health) // the caller may have gone
	})
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}))
	return mux
}
