package api

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/peer"
	"github.com/pgbaton/pgbaton/internal/testcert"
)

// A caller is at 127.0.0.1, as the members are, unless it says otherwise.
type caller struct {
	address    string
	credential config.Credential
	certified  bool
}

func (c caller) gets(n *fakeNode, line string) int {
	r := newRequest(line)
	r.SetBasicAuth(c.credential.Username, c.credential.Password)
	if r.RemoteAddr = "127.0.0.1:1"; c.address != "" {
		r.RemoteAddr = net.JoinHostPort(c.address, "1")
	}
	if c.certified {
		r.TLS = &tls.ConnectionState{VerifiedChains: make([][]*x509.Certificate, 1)}
	}
	return n.serve(r).Code
}

func TestAccess(t *testing.T) {
	const elsewhere = "192.0.2.7"
	secret, password := SecretCredential("s"), config.Credential{Username: "u", Password: "p"}
	optional := &tls.Config{ClientAuth: tls.VerifyClientCertIfGiven}
	for name, c := range map[string]struct {
		rest config.REST
		want map[caller]int
	}{
		"nothing":   {config.REST{}, map[caller]int{{}: 401, {credential: password}: 401, {credential: secret}: 202}},
		"TLS alone": {config.REST{TLS: &tls.Config{}}, map[caller]int{{certified: true}: 401}},
		"password":  {config.REST{Auth: password}, map[caller]int{{}: 401, {credential: password}: 202, {credential: secret}: 401}},
		"block": {config.REST{Allowlist: []string{"192.0.2.0/29", "2001:db8::1"}}, map[caller]int{
			{address: elsewhere}: 202, {address: "::ffff:" + elsewhere}: 202, {address: "2001:db8::1"}: 202,
			{address: "192.0.2.8"}: 403, {credential: secret}: 403,
		}},
		"name":        {config.REST{Allowlist: []string{"localhost"}}, map[caller]int{{}: 202, {address: elsewhere}: 403}},
		"members":     {config.REST{AllowMembers: true}, map[caller]int{{}: 202, {address: elsewhere}: 403}},
		"certificate": {config.REST{TLS: optional}, map[caller]int{{certified: true}: 202, {credential: secret}: 403}},
		"all": {config.REST{AllowMembers: true, TLS: optional, Auth: password}, map[caller]int{
			{elsewhere, password, true}: 403, {"", password, false}: 403, {}: 403, {certified: true}: 401, {"", password, true}: 202,
		}},
	} {
		a, _ := newPair(t)
		a.local.REST = c.rest
		for who, want := range c.want {
			if got := who.gets(a, "POST /reload"); got != want {
				t.Errorf("%s: %+v gets %d, not %d", name, who, got, want)
			}
		}
		agent, stranger := caller{address: elsewhere, credential: secret}, caller{certified: true}
		if agent.gets(a, "GET "+peer.Path) != http.StatusUpgradeRequired || stranger.gets(a, "GET "+peer.Path) != 401 ||
			(caller{elsewhere, password, true}).gets(a, "GET "+peer.Path) != 401 ||
			(caller{elsewhere, password, true}).gets(a, "POST /pgbaton/failover") != 401 || (caller{}).gets(a, "GET /primary") != 200 {
			t.Errorf("%s: it matters to agents or to health checks", name)
		}
	}
}

func TestEveryChangeNeedsAdmission(t *testing.T) {
	a, _ := newPair(t)
	for _, line := range []string{
		"PATCH /config", "PUT /config", "POST /reload", "POST /restart", "DELETE /restart", "POST /reinitialize", "POST /switchover",
		"DELETE /switchover", "POST /failover", "POST /failsafe", "POST /sigterm", "POST /restart/x", "POST /pgbaton/switchover",
	} {
		if got := (caller{}).gets(a, line); got != 401 {
			t.Errorf("%s: %d", line, got)
		}
	}
}

func TestFailsafeIsAcceptedFromPatroniAlone(t *testing.T) {
	_, b := newPair(t)
	view := b.snapshot.View
	view.Settings.Failsafe, view.Members[0].Agent = true, nil
	check := func() {
		t.Helper()
		const call = `POST /failsafe {"name":"a"}`
		if (caller{}).gets(b, call) != 200 || (caller{address: "192.0.2.7"}).gets(b, call) != 401 || (caller{}).gets(b, "POST /reload") != 401 {
			t.Error("the wrong callers are admitted")
		}
	}
	check()
	view.Record.Kind, view.Members, view.Leader = cluster.UnderPatroni, view.Members[1:], ""
	check()
}

func TestHeaders(t *testing.T) {
	a, _ := newPair(t)
	a.serve(newRequest("GET /"))
	a.local = &config.Local{REST: config.REST{ServerTokens: "ProductOnly", Headers: map[string]string{"x-frame-options": "DENY"}}}
	for _, line := range []string{"OPTIONS /", "GET /metrics", "POST /nonsense"} {
		if got := a.serve(newRequest(line)).Header(); got.Get("Server") != "pgbaton" || got.Get("X-Frame-Options") != "DENY" {
			t.Errorf("%s: %v", line, got)
		}
	}
}

func TestSlowClientsStarveNobodyAndAreHungUpOn(t *testing.T) {
	a, _ := newPair(t)
	server := httptest.NewUnstartedServer(nil)
	server.Config = NewServer(a, http.NotFoundHandler(), nullLog)
	server.Config.ReadTimeout = 0 // only the limit on connections can help
	server.Start()
	t.Cleanup(server.Close)
	var slow []net.Conn
	for i := range maxConnections + 10 {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_, _ = io.WriteString(conn, "GET /primary HTTP/1.1\r\n"[:i%20])
		slow = append(slow, conn)
	}
	if _, err := (Client{URL: server.URL}).Status(t.Context()); err != nil {
		t.Error(err)
	}
	_ = slow[0].SetDeadline(time.Now().Add(20 * time.Second))
	if _, err := slow[0].Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the oldest connection is still open")
	}
}

func TestAMemberPresentsItsOwnCertificateOnlyIfThatWillDo(t *testing.T) {
	authority := testcert.NewAuthority()
	for name, c := range map[string]struct {
		own    *testcert.Certificate
		verify tls.ClientAuthType
		works  bool
	}{
		"for any use":           {authority.Issue("127.0.0.1"), tls.RequireAndVerifyClientCert, true},
		"for servers":           {authority.Issue("127.0.0.1", x509.ExtKeyUsageServerAuth), tls.RequireAndVerifyClientCert, false},
		"for servers, optional": {authority.Issue("127.0.0.1", x509.ExtKeyUsageServerAuth), tls.VerifyClientCertIfGiven, true},
	} {
		a, _ := newPair(t)
		a.local.Ctl.TLS = &tls.Config{RootCAs: authority.Pool()}
		a.local.REST.TLS = &tls.Config{ClientAuth: c.verify, ClientCAs: authority.Pool(),
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &c.own.Certificate, nil }}
		server := httptest.NewUnstartedServer(nil)
		server.Config = NewServer(a, http.NotFoundHandler(), nullLog)
		server.Listener = tls.NewListener(server.Listener, a.local.REST.TLS)
		server.Start()
		t.Cleanup(server.Close)
		url := "https://" + server.Listener.Addr().String()
		_, err := Client{URL: url, TLS: ClientTLS(a.local)}.Status(t.Context())
		if (err == nil) != c.works || (CheckTLS(a.local) == nil) != c.works {
			t.Errorf("%s: %v, and the check says %v", name, err, CheckTLS(a.local))
		}
		if _, err := (Client{URL: url}).Status(t.Context()); err == nil {
			t.Errorf("%s: an unknown authority is trusted", name)
		}
	}
}
