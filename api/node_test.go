package api

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/peer"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// A fakeNode notes what its server asks of it. While a request is under way, change it only through update.
type fakeNode struct {
	mu       sync.Mutex
	snapshot Snapshot
	secret   string
	local    *config.Local
	answer   ha.Answer
	// failure is the result of Reload and of each write to etcd.
	failure error
	calls   []string

	server *httptest.Server
	url    string
	heard  chan int
}

func (n *fakeNode) Secret() string       { return n.secret }
func (n *fakeNode) Local() *config.Local { return n.local }
func (n *fakeNode) Reload() error        { return n.failure }

func (n *fakeNode) Snapshot() *Snapshot {
	n.mu.Lock()
	defer n.mu.Unlock()
	return new(n.snapshot)
}

// update leaves the snapshots that have been handed out as they are.
func (n *fakeNode) update(change func(*Snapshot)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := &n.snapshot
	s.View, s.Stored = new(*s.View), new(*s.Stored)
	s.View.Members = slices.Clone(s.View.Members)
	change(s)
}

func (n *fakeNode) Ask(_ context.Context, request ha.Request) ha.Answer {
	n.update(func(*Snapshot) { n.calls = append(n.calls, fmt.Sprintf("%T%v", request, request)) })
	return n.answer
}

func (n *fakeNode) ShowScheduledRestart(restart *cluster.ScheduledRestart) {
	n.update(func(s *Snapshot) { s.Member.ScheduledRestart = restart })
}

func (n *fakeNode) PutConfig(_ context.Context, text []byte, revision int64) error {
	if _, err := config.CheckChange(nil, text); err != nil {
		return err
	}
	if n.failure == nil {
		n.update(func(s *Snapshot) { s.Stored.Config, s.View.Version.Config = text, revision+1 })
	}
	return n.failure
}

func (n *fakeNode) RequestHandover(_ context.Context, handover cluster.Handover) (cluster.Handover, error) {
	handover.Revision = 5
	n.update(func(s *Snapshot) { s.View.Handover, n.calls = handover, append(n.calls, "write") })
	return handover, nil
}

func (n *fakeNode) ClearHandover(context.Context, cluster.Handover) error {
	if n.failure == nil {
		n.update(func(s *Snapshot) { s.View.Handover, n.calls = cluster.Handover{}, append(n.calls, "clear") })
	}
	return n.failure
}

func (n *fakeNode) called() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return strings.Join(n.calls, " ")
}

// newPair starts a leader and its quorum standby. They share a view until either is updated.
func newPair(t *testing.T) (a, b *fakeNode) {
	view := &cluster.View{Leader: "a", Settings: cluster.DefaultSettings(), Record: &cluster.Record{
		Leader: cluster.Voter{Name: "a"}, Mode: cluster.SyncQuorum, Quorum: cluster.NewQuorum([]cluster.Voter{{Name: "b"}}, 1),
	}}
	start := func(member cluster.Member, status ha.Status) *fakeNode {
		n := &fakeNode{secret: "s", local: &config.Local{}, answer: ha.Answer{Leader: "b"}, heard: make(chan int, 9)}
		n.server = httptest.NewUnstartedServer(nil)
		n.server.Config = NewServer(n, peer.Receiver("c", func(m *int) { n.heard <- *m }), nullLog)
		n.server.Start()
		t.Cleanup(func() {
			_ = n.server.Config.Shutdown(t.Context())
			n.server.Close()
		})
		n.url, member.APIURL = n.server.URL, n.server.URL+"/patroni"
		member.State, member.Role, status.State = cluster.StateRunning, status.Role, cluster.StateRunning
		status.Postgres.Version, status.Postgres.StartedAt = 170009, time.Unix(1e9, 0)
		view.Members = append(view.Members, member)
		view.Record.Members = append(view.Record.Members, cluster.Address{Name: member.Name, APIURL: member.APIURL})
		n.snapshot = Snapshot{Stored: &dcs.Snapshot{}, Scope: "demo", Member: member, Status: status, View: view, At: clock.Now(), EtcdSeen: time.Now()}
		return n
	}
	a = start(
		cluster.Member{Name: "a", Agent: &cluster.AgentStatus{Settled: true, Outlook: &cluster.Outlook{Successors: "b", Lossless: true}}},
		ha.Status{Role: cluster.RolePrimary, Writable: true, LeadsUntil: clock.Now().Add(time.Hour),
			Postgres: pgstate.Observation{State: pgstate.Primary, Flushed: 9}},
	)
	b = start(
		cluster.Member{Name: "b", Location: 7, Tags: map[string]any{"dc": "x"}, Agent: &cluster.AgentStatus{Doing: "waiting for c"}},
		ha.Status{Role: cluster.RoleReplica, Readable: true, LagKnown: true, Lag: cluster.Lag{ReplayBytes: 2 << 20, Seconds: 1.5},
			Postgres: pgstate.Observation{State: pgstate.Standby, Streaming: true, Replayed: 7}},
	)
	return a, b
}

// newRequest reads "METHOD /path body", and adds the cluster secret.
func newRequest(line string) *http.Request {
	parts := append(strings.SplitN(line, " ", 3), "")
	var body io.Reader
	if parts[2] != "" {
		body = strings.NewReader(parts[2])
	}
	r := httptest.NewRequest(parts[0], parts[1], body)
	r.SetBasicAuth("pgbaton", "s")
	return r
}

func (n *fakeNode) serve(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	n.server.Config.Handler.ServeHTTP(w, r)
	return w
}

// answers checks a request's status, and that its answer contains each text.
func (n *fakeNode) answers(t *testing.T, line string, code int, texts ...string) {
	t.Helper()
	w := n.serve(newRequest(line))
	if w.Code != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(w.Body.String(), text) }) {
		t.Errorf("%.120s: got %d %s; want %d %q", line, w.Code, w.Body, code, texts)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("gave up waiting until " + what)
		}
	}
}
