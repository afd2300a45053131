// Package api is the REST server, in Patroni's format, and its client.
//
// It answers reads from the agent's latest Snapshot, and never by querying PostgreSQL or etcd.
package api

import (
	"context"
	stdlog "log"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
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

type server struct {
	node Node
	log  hclog.Logger
	// running ends when the server shuts down.
	running context.Context
	status  atomic.Pointer[encodedStatus]
	headers atomic.Pointer[commonHeaders]
	watches watchSeats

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
