package peer

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
)

type note struct{ Text string }

var someone = Identity{Credential: config.Credential{Username: "u", Password: "hunter2"}}

func newSender(t *testing.T, log hclog.Logger) *Sender[note] {
	s := NewSender[note]("/service/é", func() Identity { return someone }, log)
	t.Cleanup(s.Close)
	return s
}

func serve(t *testing.T, name string, handler http.HandlerFunc) cluster.Address {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return cluster.Address{Name: name, APIURL: server.URL + "/patroni"}
}

// An inbox reports each stream, as a way to cut it, and each message and end.
type inbox struct {
	cluster.Address
	streams chan context.CancelFunc
	notes   chan string
	ends    chan bool
}

func newInbox(t *testing.T, name string) *inbox {
	in := &inbox{streams: make(chan context.CancelFunc, 99), notes: make(chan string, 99), ends: make(chan bool, 99)}
	in.Address = serve(t, name, func(w http.ResponseWriter, r *http.Request) {
		ctx, cut := context.WithCancel(r.Context())
		in.streams <- cut
		Receiver("/service/é", func(n *note) { in.notes <- n.Text }).ServeHTTP(w, r.WithContext(ctx))
		in.ends <- true
	})
	return in
}

func next[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(20 * time.Second):
		t.Fatal("nothing arrived")
	}
	return value
}

func (in *inbox) expect(t *testing.T, want string) {
	t.Helper()
	if got := next(t, in.notes); got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestLastMessageFollowsABrokenStreamAndAMove(t *testing.T) {
	in, moved, s := newInbox(t, "a"), newInbox(t, "a"), newSender(t, hclog.NewNullLogger())
	s.Keep([]cluster.Address{in.Address})
	cut := next(t, in.streams)
	s.Send(in.Address, &note{"one\ntwo"})
	in.expect(t, "one\ntwo")
	cut()
	in.expect(t, "one\ntwo")
	s.Keep([]cluster.Address{moved.Address})
	moved.expect(t, "one\ntwo")
	s.Keep(nil)
	next(t, moved.ends)
}

func TestAnotherClusterIsTurnedAway(t *testing.T) {
	in := newInbox(t, "a")
	conn, err := openStream(t.Context(), in.APIURL, "/service/other", someone)
	if err == nil {
		_ = conn.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "421") {
		t.Errorf("opening a stream to another cluster: %v", err)
	}
}

func TestMutePeerBlocksNobody(t *testing.T) {
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = mute.Close() }()
	in, s := newInbox(t, "a"), newSender(t, hclog.NewNullLogger())
	for range 1000 {
		s.Send(cluster.Address{Name: "mute", APIURL: "http://" + mute.Addr().String()}, &note{"x"})
	}
	s.Send(in.Address, &note{"hello"})
	in.expect(t, "hello")
}

func TestRefusalIsLoggedOnce(t *testing.T) {
	var log bytes.Buffer
	tries := make(chan bool, 99)
	to := serve(t, "a", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
		tries <- true
	})
	s := newSender(t, hclog.New(&hclog.LoggerOptions{Output: &log}))
	s.Send(to, &note{})
	for range refusalsBeforeWarning + 3 {
		next(t, tries)
	}
	s.Close()
	if got := log.String(); strings.Count(got, "cluster secret") != 1 || strings.Contains(got, "hunter2") {
		t.Errorf("log: %s", got)
	}
}

func TestBadLineEndsTheStream(t *testing.T) {
	for _, bad := range []string{"", "null", "{", `{"Text":1}`, `{"Text":"` + strings.Repeat("x", MaxMessage) + `"}`} {
		var got []string
		readMessages(strings.NewReader("{\"Text\":\"a\"}\n"+bad+"\n{\"Text\":\"b\"}\n"), func(n *note) { got = append(got, n.Text) })
		if !slices.Equal(got, []string{"a"}) {
			t.Errorf("%.20q: delivered %.20q", bad, got)
		}
	}
}

func FuzzReadMessages(f *testing.F) {
	f.Add([]byte("{\"Text\":\"a\"}\nnull\n[[["))
	f.Fuzz(func(t *testing.T, stream []byte) {
		lines := bytes.Count(stream, []byte("\n")) + 1
		readMessages(bytes.NewReader(stream), func(n *note) {
			if lines--; n == nil || lines < 0 {
				t.Fatal("delivered a message that was not sent")
			}
		})
	})
}

func TestTheOldStreamServesUntilANewAddressCanBeTrusted(t *testing.T) {
	old, notes := newInbox(t, "a"), make(chan string, 99)
	secured := httptest.NewUnstartedServer(Receiver("/service/é", func(n *note) { notes <- n.Text }))
	secured.Config.ErrorLog = hclog.NewNullLogger().StandardLogger(nil)
	secured.StartTLS()
	t.Cleanup(secured.Close)
	moved := cluster.Address{Name: "a", APIURL: secured.URL}
	if _, err := openStream(t.Context(), moved.APIURL, "/service/é", someone); !strings.Contains(refusalRemedy(err), "ctl.cacert") {
		t.Fatalf("with an unknown authority: %v", err)
	}

	var trust atomic.Pointer[tls.Config]
	s := NewSender[note]("/service/é", func() Identity { return Identity{someone.Credential, trust.Load()} }, hclog.NewNullLogger())
	t.Cleanup(s.Close)
	s.Send(old.Address, &note{"before"})
	old.expect(t, "before")
	s.Send(moved, &note{"meanwhile"})
	old.expect(t, "meanwhile")

	authorities := x509.NewCertPool()
	authorities.AddCert(secured.Certificate())
	trust.Store(&tls.Config{RootCAs: authorities})
	if got := next(t, notes); got != "meanwhile" {
		t.Errorf("got %q", got)
	}
	next(t, old.ends)
}
