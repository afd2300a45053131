// Package api is the REST server, in Patroni's format, and its client.
//
// It answers reads from the agent's latest Snapshot, and never by querying PostgreSQL or etcd.
package api

import (
	"context"
	stdlog "log"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/peer"
	"github.com/pgbaton/pgbaton/internal/version"
)

const (
	maxRequestBytes = 16 << 10
	maxConfigBytes  = 1 << 20
	clientPatience  = 10 * time.Second
	etcdPatience    = 5 * time.Second
	// lookInterval is how often a wait looks at the snapshot again.
	lookInterval = 100 * time.Millisecond
	// agentsPrefix begins the paths on which agents call each other.
	agentsPrefix = "/pgbaton"
)

// A Snapshot is what a node knew at one turn of its loop. It is immutable.
type Snapshot struct {
	Scope string
	// Member is this node as it would publish itself now.
	Member cluster.Member
	Status ha.Status
	// View is nil until etcd has answered.
	View *cluster.View
	// Stored is the rest of what etcd holds. It is never nil.
	Stored   *dcs.Snapshot
	EtcdSeen time.Time
	// At is the loop's last turn.
	At mono.Instant
	// Record is the newest that the node knows, whatever has become of etcd; nil if there is none.
	Record *cluster.Record
	// Superseded is closed once there is a newer snapshot.
	Superseded chan struct{}
}

func (s *Snapshot) settings() cluster.Settings {
	if s.View == nil {
		return cluster.DefaultSettings()
	}
	return s.View.Settings
}

// A Node is the agent behind a server. Its methods are called concurrently.
type Node interface {
	// Snapshot never returns nil.
	Snapshot() *Snapshot
	// Local is the configuration as last reloaded.
	Local() *config.Local
	// Secret is the cluster secret as last seen; empty until etcd has answered.
	Secret() string
	// Ask returns once it has an answer or ctx ends.
	Ask(ctx context.Context, request ha.Request) ha.Answer
	// Reload reads the local configuration again, and applies it unless it is wrong.
	Reload() error
	// ShowScheduledRestart sets what the member publishes; nil for nothing.
	ShowScheduledRestart(restart *cluster.ScheduledRestart)

	// These write to etcd, and have Snapshot show the result before they return.
	// PutConfig fails with config.ErrInvalid or dcs.ErrChanged.
	PutConfig(ctx context.Context, config []byte, revision int64) error
	RequestHandover(ctx context.Context, handover cluster.Handover) (cluster.Handover, error)
	ClearHandover(ctx context.Context, handover cluster.Handover) error
}

type server struct {
	node Node
	log  hclog.Logger
	// running ends when the server shuts down.
	running context.Context
	status  atomic.Pointer[encodedStatus]
	headers atomic.Pointer[commonHeaders]
	// watches counts the open streams of /watch.
	watches atomic.Int32

	scheduling sync.Mutex
	scheduled  *restart
}

// NewServer returns a node's REST server. Its Shutdown also ends peers' streams.
func NewServer(node Node, peers http.Handler, log hclog.Logger) *http.Server {
	running, stop := context.WithCancel(context.Background())
	s := &server{node: node, log: log, running: running}
	httpServer := &http.Server{
		Handler:        s.routes(peers),
		BaseContext:    func(net.Listener) context.Context { return running },
		ReadTimeout:    clientPatience,
		WriteTimeout:   clientPatience,
		IdleTimeout:    time.Minute,
		MaxHeaderBytes: maxRequestBytes,
		ErrorLog:       stdlog.New(serverLog{log}, "", 0),
	}
	httpServer.RegisterOnShutdown(stop)
	LimitConnections(httpServer, maxConnections)
	return httpServer
}

// A serverLog keeps quiet about failed handshakes: every plain TCP check of an HTTPS port is one.
type serverLog struct{ hclog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	level, text := hclog.Warn, strings.TrimSpace(string(line))
	if strings.Contains(text, "TLS handshake error") {
		level = hclog.Debug
	}
	l.Log(level, text)
	return len(line), nil
}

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

// commonHeaders go on every answer. They are built once for each reload.
type commonHeaders struct {
	of     *config.Local
	header http.Header
}

func (s *server) addHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		common, local := s.headers.Load(), s.node.Local()
		if common == nil || common.of != local {
			common = &commonHeaders{of: local, header: http.Header{"Server": {serverName(local.REST.ServerTokens)}}}
			for name, value := range local.REST.Headers {
				common.header.Set(name, value)
			}
			s.headers.Store(common)
		}
		maps.Copy(w.Header(), common.header)
		next.ServeHTTP(w, r)
	})
}

func serverName(tokens string) string {
	switch tokens {
	case "ProductOnly":
		return "pgbaton"
	case "Minimal":
		return "pgbaton/" + version.String()
	}
	return "pgbaton/" + version.String() + " Patroni/" + cluster.PatroniVersion
}

func serveUnknown(w http.ResponseWriter, r *http.Request) {
	code := http.StatusNotImplemented
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
		code = http.StatusServiceUnavailable
	}
	writeText(w, code, "pgbaton has no endpoint for this method and path")
}

var errNoView = failure(http.StatusServiceUnavailable, "This member has not heard from etcd yet; check its etcd settings, or ask another member")
