package agent

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/peer"
	"github.com/pgbaton/pgbaton/internal/sockets"
)

// A restServer is the REST API on its address. A reload changes only how new
// connections arrive, so the members' streams and the requests under way go on.
type restServer struct {
	// tls is nil for plain HTTP.
	tls atomic.Pointer[tls.Config]

	mu       sync.Mutex
	address  string
	listener net.Listener
	server   *http.Server
}

// listenREST takes the address, so that a busy port is found before any data is touched.
func listenREST(rest config.REST) (*restServer, error) {
	r := &restServer{}
	return r, r.reload(rest)
}

// reload moves to new settings, or fails and stays as it is.
func (r *restServer) reload(rest config.REST) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.address; rest.Listen != old {
		err := r.bind(rest.Listen)
		if errors.Is(err, syscall.EADDRINUSE) && r.listener != nil && portOf(old) == portOf(rest.Listen) {
			// The old address may itself be in the way, as 10.0.0.1 is of 0.0.0.0.
			_ = r.listener.Close()
			if err = r.bind(rest.Listen); err != nil {
				err = errors.Join(err, r.bind(old))
			}
		}
		if err != nil {
			return fmt.Errorf("cannot serve the REST API: %w; stop the program that uses the address, or change restapi.listen", err)
		}
	}
	r.tls.Store(rest.TLS)
	if r.server != nil {
		// This hangs up on idle clients, whose certificates the old settings verified.
		r.server.SetKeepAlivesEnabled(false)
		r.server.SetKeepAlivesEnabled(true)
	}
	return nil
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address) // it has been checked
	return port
}

// keepAlive has Go's own settings for finding out that a client has vanished.
var keepAlive = sockets.KeepAlive{IdleSeconds: 15, IntervalSeconds: 15, Probes: 9}

func (r *restServer) bind(address string) error {
	listener, err := keepAlive.Listen(address)
	if err != nil {
		return err
	}
	if r.listener != nil {
		_ = r.listener.Close()
	}
	r.address, r.listener = address, restListener{listener, &r.tls}
	r.accept()
	return nil
}

func (r *restServer) accept() {
	if server, listener := r.server, r.listener; server != nil {
		go func() { _ = server.Serve(listener) }()
	}
}

// A restListener gives each connection the TLS settings of its time.
type restListener struct {
	net.Listener
	tls *atomic.Pointer[tls.Config]
}

func (l restListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if settings := l.tls.Load(); err == nil && settings != nil {
		conn = tls.Server(conn, settings)
	}
	return conn, err
}

func (r *restServer) serve(a *agent) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.server = api.NewServer(a, peer.Receiver(a.store.Prefix(), a.hear), a.log)
	r.accept()
}

func (r *restServer) close(a *agent) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.server != nil {
		_ = r.server.Shutdown(a.ctx) // ctx has ended; Close alone would leave the peers' streams open
		_ = r.server.Close()
	}
	_ = r.listener.Close()
}
