// Package api is the REST server, in Patroni's format, and its client.
//
// It answers from the agent's latest Snapshot, and never queries PostgreSQL or etcd.
package api

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/peer"
)

const (
	maxRequestBytes = 16 << 10
	clientPatience  = 10 * time.Second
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
	// Credential is the one that changing requests must carry.
	Credential() config.Credential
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

// SecretCredential returns the credential that a cluster secret stands for.
func SecretCredential(secret string) config.Credential {
	if secret == "" {
		return config.Credential{}
	}
	return config.Credential{Username: "pgbaton", Password: secret}
}

type server struct {
	node   Node
	log    hclog.Logger
	status atomic.Pointer[encodedStatus]
}

// NewServer returns a node's REST server. Its Shutdown also ends peers' streams.
func NewServer(node Node, peers http.Handler, log hclog.Logger) *http.Server {
	s := &server{node: node, log: log}
	router := chi.NewRouter()
	router.Use(middleware.StripSlashes)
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
	router.With(s.authenticate).Post("/switchover", s.serveSwitchover)
	router.With(s.authenticate).Get(peer.Path, peers.ServeHTTP)
	router.NotFound(serveUnknown)
	router.MethodNotAllowed(serveUnknown)

	streams, endStreams := context.WithCancel(context.Background())
	httpServer := &http.Server{
		Handler:        router,
		BaseContext:    func(net.Listener) context.Context { return streams },
		ReadTimeout:    clientPatience,
		WriteTimeout:   clientPatience,
		IdleTimeout:    time.Minute,
		MaxHeaderBytes: maxRequestBytes,
		ErrorLog:       log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	}
	httpServer.RegisterOnShutdown(endStreams)
	return httpServer
}

func (s *server) authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		want := s.node.Credential()
		username, password, _ := r.BasicAuth()
		// Digests have one length, so the comparison does not reveal the password's.
		got, wanted := sha256.Sum256([]byte(username+":"+password)), sha256.Sum256([]byte(want.Username+":"+want.Password))
		if want == (config.Credential{}) || subtle.ConstantTimeCompare(got[:], wanted[:]) != 1 {
			w.Header().Set("WWW-Authenticate", `Basic realm="pgbaton"`)
			writeText(w, http.StatusUnauthorized, "This request needs a credential: restapi.authentication if that is set, "+
				"else user pgbaton with the secret in etcd key pgbaton/secret under the cluster's prefix. "+
				"pgbatonctl finds the secret by itself.")
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (s *server) serveCluster(w http.ResponseWriter, _ *http.Request) {
	snapshot := s.node.Snapshot()
	if snapshot.View == nil {
		writeText(w, http.StatusServiceUnavailable, noViewText)
		return
	}
	body, err := json.Marshal(DescribeCluster(snapshot.Scope, snapshot.View))
	if err != nil {
		writeText(w, http.StatusInternalServerError, err.Error())
		return
	}
	writeJSON(w, http.StatusOK, body)
}

func (s *server) serveHistory(w http.ResponseWriter, _ *http.Request) {
	history := s.node.Snapshot().Stored.History
	if !json.Valid(history) {
		history = json.RawMessage("[]")
	}
	writeJSON(w, http.StatusOK, history)
}

func serveUnknown(w http.ResponseWriter, r *http.Request) {
	code := http.StatusNotImplemented
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
		code = http.StatusServiceUnavailable
	}
	writeText(w, code, "pgbaton has no endpoint for this method and path")
}

const noViewText = "This member has not heard from etcd yet; check its etcd settings, or ask another member"

func writeText(w http.ResponseWriter, code int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(code)
	_, _ = io.WriteString(w, text)
}

func writeJSON(w http.ResponseWriter, code int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_, _ = w.Write(body)
}
