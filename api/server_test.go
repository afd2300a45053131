package api

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/peer"
)

var nullLog = hclog.NewNullLogger()

func (n *fakeNode) expect(t *testing.T, path string, want int) {
	t.Helper()
	for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodOptions} {
		if w := n.serve(httptest.NewRequest(method, path, nil)); w.Code != want {
			t.Errorf("%s %s on %s: %d, want %d", method, path, n.snapshot.Member.Name, w.Code, want)
		}
	}
}

func TestHealthChecks(t *testing.T) {
	a, b := newPair(t)
	for path, want := range map[string][2]int{
		"/": {200, 503}, "/primary/": {200, 503}, "/leader?tag_dc=y": {200, 503}, "/standby-leader": {503, 503},
		"/replica": {503, 200}, "/quorum": {503, 200}, "/sync": {503, 503}, "/async": {503, 503},
		"/read-only": {200, 200}, "/read-only-sync": {200, 503}, "/read-only?tag_dc=x": {503, 200},
		"/replica?lag=2MB": {503, 200}, "/replica?lag=2047kB": {503, 503}, "/replica?lag=nan": {400, 400},
		"/replica?tag_dc=y": {503, 503}, "/replica?replication_state=other": {503, 503},
		"/readiness": {200, 503}, "/readiness?mode=write": {200, 200}, "/liveness": {200, 200},
		"/health": {200, 200}, "/history": {200, 200}, "/nonsense": {503, 503},
	} {
		a.expect(t, path, want[0])
		b.expect(t, path, want[1])
	}
	b.snapshot.Status.LagKnown, b.snapshot.At = false, clock.Now().Add(-time.Hour)
	b.expect(t, "/replica?lag=1TB", 503)
	b.expect(t, "/liveness", 503)
	b.snapshot.View = nil
	b.expect(t, "/cluster", 503)
}

func TestPrimaryEndsWithItsAuthorityThoughTheLoopIsStuck(t *testing.T) {
	a, _ := newPair(t)
	a.snapshot.Status.Writable = false
	a.expect(t, "/primary", 503)
	a.expect(t, "/leader", 200)
	a.snapshot.Status.Writable, a.snapshot.Status.LeadsUntil = true, clock.Now()
	for _, path := range []string{"/primary", "/leader", "/read-only"} {
		a.expect(t, path, 503)
	}
}

func TestAnOpeningPrimaryPassesOnlyOnRequestAndWithAuthority(t *testing.T) {
	a, b := newPair(t)
	a.expect(t, "/primary?opening", 200)
	b.expect(t, "/primary?opening", 503)
	a.snapshot.Status.Writable = false
	a.expect(t, "/primary?opening", 503)
	a.snapshot.Status.Opening = true
	for path, want := range map[string]int{"/primary?opening": 200, "/primary?wait=1s&opening": 200, "/primary": 503, "/read-only?opening": 503} {
		a.expect(t, path, want)
	}
	a.snapshot.Status.LeadsUntil = clock.Now()
	a.expect(t, "/primary?opening", 503)
}

func TestDocumentsSayWhatAMemberWaitsFor(t *testing.T) {
	_, b := newPair(t)
	status, err := Client{URL: b.url}.Status(t.Context())
	if err != nil || !status.QuorumStandby || status.WAL.Replayed != 7 || status.Agent.Doing != "waiting for c" {
		t.Errorf("status %+v, %v", status, err)
	}
	doc, err := Client{URL: b.url}.Cluster(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if m := doc.Members[1]; m.Role != RoleQuorumStandby || m.Lag.Known || m.Doing != "waiting for c" || doc.Members[0].Lag != nil {
		t.Errorf("cluster %+v", doc)
	}
}

func TestSwitchover(t *testing.T) {
	toB := SwitchoverRequest{Leader: "a", Candidate: "b"}
	for name, c := range map[string]struct {
		request SwitchoverRequest
		prepare func(a, b *fakeNode)
		code    int
	}{
		"forwarded":    {request: toB, code: 200},
		"no leader":    {code: 400},
		"same":         {request: SwitchoverRequest{Leader: "a", Member: "a"}, code: 400},
		"scheduled":    {request: SwitchoverRequest{Leader: "a", ScheduledAt: "2030-01-01T00:00"}, code: 400},
		"wrong leader": {request: SwitchoverRequest{Leader: "b"}, code: 412},
		"stranger":     {request: SwitchoverRequest{Leader: "a", Candidate: "z"}, code: 412},
		"huge":         {request: SwitchoverRequest{Leader: strings.Repeat("a", maxRequestBytes)}, code: 413},
		"refused":      {toB, func(a, _ *fakeNode) { a.answer = ha.Answer{Refused: true, Err: errors.New("unfit")} }, 412},
		"failed":       {toB, func(a, _ *fakeNode) { a.answer = ha.Answer{Err: errors.New("broke")} }, 503},
		"loop":         {toB, func(_, b *fakeNode) { b.snapshot.View.Members[0].APIURL = b.url }, 503},
		"wrong secret": {toB, func(a, _ *fakeNode) { a.secret = "other" }, 401},
		"no secret":    {toB, func(a, b *fakeNode) { a.secret, b.secret = "", "" }, 401},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newPair(t)
			if c.prepare != nil {
				c.prepare(a, b)
			}
			text, err := Client{URL: b.url, Credential: SecretCredential(b.secret)}.Switchover(t.Context(), c.request)
			if answer, failed := errors.AsType[*Error](err); failed && answer.Code == c.code {
				return
			}
			if c.code != 200 || text != `Successfully switched over to "b"` {
				t.Errorf("got %q, %v; want %d", text, err, c.code)
			}
		})
	}
}

func TestPeerStreamNeedsTheCredential(t *testing.T) {
	a, _ := newPair(t)
	w := a.serve(httptest.NewRequest(http.MethodGet, peer.Path, nil))
	if w.Code != 401 || w.Header().Get("WWW-Authenticate") == "" || !strings.Contains(w.Body.String(), "pgbaton/secret") {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
	sender := peer.NewSender[int]("c", func() peer.Identity { return peer.Identity{Credential: SecretCredential("s")} }, nullLog)
	defer sender.Close()
	for want := range 3 {
		sender.Send(cluster.Address{Name: "a", APIURL: a.url}, &want)
		select {
		case got := <-a.heard:
			if got != want {
				t.Fatalf("heard %d, want %d", got, want)
			}
		case <-time.After(20 * time.Second):
			t.Fatal("heard nothing")
		}
	}
}
