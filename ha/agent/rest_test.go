package agent

import (
	"crypto/tls"
	"net"
	"net/http"
	"testing"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/testcert"
)

func TestRESTMovesOrStaysAsItIs(t *testing.T) {
	r, err := listenREST(config.REST{Listen: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	r.server = &http.Server{Handler: http.NotFoundHandler()}
	r.accept()
	defer r.close(&agent{ctx: t.Context()})
	first := r.listener.Addr().String()

	authority := testcert.NewAuthority()
	secure := &tls.Config{Certificates: []tls.Certificate{authority.Issue("127.0.0.2").Certificate}}
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authority.Pool()}, DisableKeepAlives: true}}
	serves := func(url string) bool {
		response, err := client.Get(url)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusNotFound
	}

	second := "127.0.0.2:" + portOf(first)
	other, err := net.Listen("tcp", second)
	if err != nil {
		t.Fatal(err)
	}
	r.address = first
	if err := r.reload(config.REST{Listen: second, TLS: secure}); err == nil || !serves("http://"+first) {
		t.Fatalf("a move to a busy address gave %v, or ended the old one", err)
	}
	_ = other.Close()
	if err := r.reload(config.REST{Listen: second, TLS: secure}); err != nil || !serves("https://"+second) || serves("http://"+first) {
		t.Fatalf("it has not moved: %v", err)
	}
	// Another spelling of the address that it holds is in its own way.
	if err := r.reload(config.REST{Listen: "[::ffff:127.0.0.2]:" + portOf(first)}); err != nil || !serves("http://"+second) {
		t.Fatalf("it has not rebound: %v", err)
	}
}
