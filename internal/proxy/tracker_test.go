package proxy

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/proxy/relay"
	"github.com/pgbaton/pgbaton/internal/testcert"
)

type fakeDNS struct{ sync.Map }

func (d *fakeDNS) LookupNetIP(_ context.Context, _, host string) ([]netip.Addr, error) {
	if address, ok := d.Load(host); ok {
		return []netip.Addr{netip.MustParseAddr(address.(string))}, nil
	}
	return nil, errors.New("no such host")
}

func track(t *testing.T, options Options, dns *fakeDNS) *tracker {
	options.Log, options.MaxLag = hclog.NewNullLogger(), DefaultLagLimit
	if options.TLS == nil {
		options.TLS = &tls.Config{}
	}
	to, err := relay.Listen(relay.Options{Listen: [2]string{"127.0.0.1:0", "127.0.0.1:0"}, Log: options.Log})
	if err != nil {
		t.Fatal(err)
	}
	go to.Run()
	t.Cleanup(func() { to.Drain(0) })
	tracker := newTracker(&options, to)
	tracker.resolver = dns
	go tracker.run(t.Context())
	return tracker
}

func (t *tracker) shows(test *testing.T, text string) {
	test.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		health, _ := json.Marshal(t.health.Load())
		if strings.Contains(string(health), text) {
			return
		}
		if time.Now().After(deadline) {
			test.Fatalf("/health has no %s:\n%s", text, health)
		}
	}
}

func streaming(a api.Announcement) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/x-ndjson")
		for json.NewEncoder(w).Encode(a) == nil && http.NewResponseController(w).Flush() == nil && clock.Sleep(r.Context(), 100*time.Millisecond) {
			continue
		}
	})
}

func serve(t *testing.T, address string, handler http.Handler) (port string, stop func()) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	stop = func() { _ = server.Close() }
	t.Cleanup(stop)
	_, port, _ = net.SplitHostPort(listener.Addr().String())
	return port, stop
}

func TestANameMayComeLateMoveAndBeTakenByAStranger(t *testing.T) {
	t.Parallel()
	a := api.Announcement{Scope: "ours", Name: "a", Address: "pod:5432", Writable: true}
	port, stop := serve(t, "127.0.0.2:0", streaming(a))
	dns := &fakeDNS{}
	tracker := track(t, Options{Members: []string{"http://pod:" + port}}, dns)
	tracker.shows(t, `"ready":false,"primary":null,"replicas":[]`)
	dns.Store("pod", "127.0.0.2")
	tracker.shows(t, `"ready":true,"primary":{"name":"a","address":"127.0.0.2:5432"}`)

	stop()
	serve(t, "127.0.0.2:"+port, streaming(api.Announcement{Scope: "theirs", Name: "x", Address: "pod:1", Writable: true, Term: 9}))
	tracker.shows(t, `it belongs to cluster \"theirs\"`)
	tracker.shows(t, `"ready":true,"primary":null`)

	serve(t, "127.0.0.3:"+port, streaming(a))
	dns.Store("pod", "127.0.0.3")
	tracker.shows(t, `"primary":{"name":"a","address":"127.0.0.3:5432"}`)
}

func TestRulesStandWhileAMemberCannotTellThem(t *testing.T) {
	t.Parallel()
	a := api.Announcement{Scope: "ours", Name: "a", Address: "127.0.0.4:5432", Writable: true, Term: 1}
	a.Passwordless = &api.Passwordless{Ident: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}}
	port, stop := serve(t, "127.0.0.4:0", streaming(a))
	tracker := track(t, Options{Members: []string{"http://127.0.0.4:" + port}}, nil)
	tracker.shows(t, `"term":1`)

	stop()
	a.Term, a.Passwordless = 2, nil
	serve(t, "127.0.0.4:"+port, streaming(a))
	tracker.shows(t, `"term":2`)
	if routes := tracker.relay.Routes(); !routes.Trust[routes.Leader].Ident {
		t.Error("the ident rule is forgotten")
	}
}

func TestSilentClientsDoNotStarveHealthChecks(t *testing.T) {
	t.Parallel()
	const anyPort = "127.0.0.1:0"
	port, _ := serve(t, anyPort, streaming(api.Announcement{Scope: "ours", Name: "a"}))
	p, err := Listen(Options{
		PrimaryListen: anyPort, ReplicaListen: anyPort, HTTPListen: anyPort, Members: []string{"http://127.0.0.1:" + port}, Log: hclog.NewNullLogger(),
	})
	if err != nil {
		t.Fatal(err)
	}
	go p.Run(t.Context())
	const rounds = 6
	for range rounds * maxHTTPConnections {
		conn, err := net.Dial("tcp", p.HTTP)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
	}
	// In a queue, the check would wait for every round of them to time out.
	response, err := (&http.Client{Timeout: (rounds - 1) * httpPatience}).Get("http://" + p.HTTP + "/liveness")
	if err != nil {
		t.Fatal(err)
	}
	_ = response.Body.Close()
}

func TestAMemberWithNoStreamIsPolled(t *testing.T) {
	t.Parallel()
	member := func(name, role string) string {
		port, _ := serve(t, "127.0.0.1:0", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/cluster" {
				_, _ = fmt.Fprintf(w, `{"members":[{"name":%q,"host":"127.0.0.1","port":%d,"lag":0,"api_url":"http://%s/patroni"}]}`, name, name[0], r.Host)
				return
			}
			if r.URL.Path != "/patroni" && r.URL.Path != map[string]string{"master": "/primary", "replica": "/replica"}[role] {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			_, _ = fmt.Fprintf(w, `{"state":"running","role":%q,"patroni":{"scope":"ours"}}`, role)
		}))
		return "http://127.0.0.1:" + port
	}
	tracker := track(t, Options{Members: []string{member("a", "master"), member("b", "replica")}}, nil)
	tracker.shows(t, `"primary":{"name":"a","address":"127.0.0.1:97"},"replicas":[{"name":"b"`)
	if routes := tracker.relay.Routes(); !routes.Trust[routes.Leader].Unknown {
		t.Error("a server on this host whose rules are not known is open to remote clients")
	}
}

func TestAMembersCertificateIsVerified(t *testing.T) {
	t.Parallel()
	server := httptest.NewTLSServer(streaming(api.Announcement{Scope: "ours", Name: "a", Address: "127.0.0.1:1", Writable: true}))
	t.Cleanup(server.Close)
	members := []string{server.URL}
	track(t, Options{Members: members, TLS: &tls.Config{RootCAs: testcert.NewAuthority().Pool()}}, nil).shows(t, "unknown authority")
	track(t, Options{Members: members, TLS: server.Client().Transport.(*http.Transport).TLSClientConfig}, nil).shows(t, `"primary":{"name":"a"`)
}

func TestABadMemberIsRefusedWithoutBeingQuoted(t *testing.T) {
	for _, member := range []string{"", "127.0.0.1:8008", "ftp://127.0.0.1", "http://127.0.0.1:99999", "http://me:secret@127.0.0.1:1"} {
		if _, err := Listen(Options{Members: []string{member}}); !errors.Is(err, errBadMember) {
			t.Errorf("%q: %v", member, err)
		}
	}
}
