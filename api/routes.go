package api

import (
	"net/http"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/pgbaton/pgbaton/internal/peer"
)

func (s *server) routes(peers http.Handler) http.Handler {
	router := chi.NewRouter()
	router.Use(s.addHeaders, routeByFirstSegment)
	read := func(path string, handler http.HandlerFunc) {
		router.Get(path, handler)
		router.Head(path, handler)
		router.Options(path, handler)
	}
	for path, check := range healthChecks {
		read(path, s.serveCheck(check))
	}
	read("/liveness", s.serveBare(isLive))
	read("/readiness", s.serveBare(isReady))
	read("/patroni", s.serveCheck(func(probe) bool { return true }))
	read("/cluster", s.serveCluster)
	read("/history", s.serveHistory)
	read("/explain", s.serveExplain)
	read("/config", s.serveConfig)
	read("/failsafe", s.serveFailsafe)
	read("/metrics", metricsHandler(s.node).ServeHTTP)
	router.Get(watchPath, s.serveWatch)

	operators := router.With(admitting(s.admitOperator))
	operators.Method(http.MethodPatch, "/config", change(s.patchConfig))
	operators.Method(http.MethodPut, "/config", change(s.putConfig))
	operators.Method(http.MethodPost, "/reload", change(s.postReload))
	operators.Method(http.MethodPost, "/restart", change(s.postRestart))
	operators.Method(http.MethodDelete, "/restart", change(s.deleteRestart))
	operators.Method(http.MethodPost, "/reinitialize", change(s.postReinitialize))
	operators.Method(http.MethodPost, "/switchover", change(s.postSwitchover))
	operators.Method(http.MethodDelete, "/switchover", change(s.deleteSwitchover))
	operators.Method(http.MethodPost, "/failover", change(s.postFailover))
	operators.Method(http.MethodPost, "/sigterm", change(postSigterm))
	router.With(admitting(s.admitFailsafe)).Method(http.MethodPost, "/failsafe", change(s.postFailsafe))

	agents := router.With(admitting(s.admitAgent))
	agents.Method(http.MethodGet, peer.Path, peers)
	agents.Method(http.MethodPost, agentsPrefix+"/switchover", change(s.postSwitchover))
	agents.Method(http.MethodPost, agentsPrefix+"/failover", change(s.postFailover))

	router.NotFound(serveUnknown)
	router.MethodNotAllowed(serveUnknown)
	return router
}

// routeByFirstSegment ignores the rest of a path, as Patroni does.
func routeByFirstSegment(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path := r.URL.Path; len(path) > 1 {
			if end := strings.IndexByte(path[1:], '/') + 1; end > 1 && path[:end] != agentsPrefix {
				chi.RouteContext(r.Context()).RoutePath = path[:end]
			}
		}
		next.ServeHTTP(w, r)
	})
}

func serveUnknown(w http.ResponseWriter, r *http.Request) {
	code := http.StatusNotImplemented
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
		code = http.StatusServiceUnavailable
	}
	writeText(w, code, "pgbaton has no endpoint for this method and path")
}
