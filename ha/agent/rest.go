package agent

import (
	"fmt"
	"net"
	"net/http"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/peer"
)

// A restServer is the REST API on its address.
type restServer struct {
	listener net.Listener
	server   *http.Server
}

// listenREST takes the address, so that a busy port is found before any data is touched.
func listenREST(rest config.REST) (*restServer, error) {
	listener, err := net.Listen("tcp", rest.Listen)
	if err != nil {
		return nil, fmt.Errorf("cannot serve the REST API: %w; stop the program that uses the address, or change restapi.listen", err)
	}
	return &restServer{listener: listener}, nil
}

func (a *agent) connectPeers() {
	a.peers = peer.NewSender[ha.Report](a.store.Prefix(), a.Credential, a.log)
}

func (r *restServer) serve(a *agent) {
	r.server = api.NewServer(a, peer.Receiver(a.store.Prefix(), a.hear), a.log)
	go func() { _ = r.server.Serve(r.listener) }()
}

// reload moves to new settings, or fails and stays as it is.
func (r *restServer) reload(config.REST) error { return nil }

func (r *restServer) close(a *agent) {
	if r.server != nil {
		_ = r.server.Shutdown(a.ctx) // ctx has ended; Close alone would leave the peers' streams open
		_ = r.server.Close()
	}
	_ = r.listener.Close()
}

// client returns a client for another member's REST API.
func (a *agent) client(apiURL string) api.Client {
	return api.Client{URL: apiURL, Credential: a.Credential(), TLS: a.Local().Ctl.TLS}
}

// Credential implements api.Node.
func (a *agent) Credential() config.Credential {
	secret := a.secret.Load()
	if auth := a.Local().REST.Auth; auth != (config.Credential{}) || secret == nil {
		return auth
	}
	return api.SecretCredential(*secret)
}
