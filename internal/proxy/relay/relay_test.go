package relay

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"
)

const (
	patience  = 30 * time.Second
	testLoops = 3
)

// Many relays run at once here, and each busy loop keeps a processor to itself.
func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) * (testLoops + 1))
	m.Run()
}

func packet(code uint32, body string) []byte {
	return append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(8+len(body))), code), body...)
}

var hello = packet(3<<16, "user\x00me\x00\x00")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

// A peer is a client's or a server's socket, driven by the test.
type peer struct {
	*net.TCPConn
	t *testing.T
}

func newPeer(t *testing.T, conn net.Conn, err error) peer {
	t.Helper()
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	return peer{conn.(*net.TCPConn), t}
}

func (p peer) say(data []byte) peer {
	p.t.Helper()
	_, err := p.Write(data)
	must(p.t, err)
	return p
}

func (p peer) expect(want []byte) peer {
	p.t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(p, got); err != nil || !bytes.Equal(got, want) {
		p.t.Fatalf("read %.80q (%v), not %.80q", got, err, want)
	}
	return p
}

// rest returns what comes until the other side hangs up.
func (p peer) rest() string {
	p.t.Helper()
	data, err := io.ReadAll(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatalf("the connection stays open, after %q", data)
	}
	return string(data)
}

func (p peer) endsWith(text string) {
	p.t.Helper()
	if got := p.rest(); !strings.Contains(got, text) || text == "" && got != "" {
		p.t.Fatalf("the last words are %q, not %q", got, text)
	}
}

// A fakeServer passes over connections that never speak, such as a head start that came to nothing.
type fakeServer struct {
	Server
	t        *testing.T
	accepted *atomic.Int32
	spoken   chan net.Conn
}

func newServer(t *testing.T, name string) fakeServer { return newServerAt(t, name, "127.0.0.1:0") }

func newServerAt(t *testing.T, name, address string) fakeServer {
	listener, err := net.Listen("tcp", address)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	s := fakeServer{Server{name, listener.Addr().(*net.TCPAddr).AddrPort()}, t, new(atomic.Int32), make(chan net.Conn, 1000)}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			s.accepted.Add(1)
			go s.awaitFirstByte(conn.(*net.TCPConn))
		}
	}()
	return s
}

func (s fakeServer) awaitFirstByte(conn *net.TCPConn) {
	var n int
	raw, _ := conn.SyscallConn()
	_ = raw.Read(func(fd uintptr) bool {
		var err error
		n, _, err = unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK)
		return !errors.Is(err, unix.EAGAIN)
	})
	if n > 0 {
		s.spoken <- conn
	} else {
		_ = conn.Close()
	}
}

func (s fakeServer) next() peer {
	s.t.Helper()
	select {
	case conn := <-s.spoken:
		return newPeer(s.t, conn, nil)
	case <-time.After(patience):
		return newPeer(s.t, nil, errors.New("no connection has come to "+s.Name))
	}
}

func (s fakeServer) leads() *Routes { return &Routes{Leader: s.Server, Open: true} }

type fixture struct {
	*Relay
	t    *testing.T
	done chan struct{}
}

func start(t *testing.T, options Options, routes *Routes) fixture {
	t.Parallel()
	options.Listen, options.Log = [2]string{"127.0.0.1:0", "127.0.0.1:0"}, hclog.NewNullLogger()
	options.Loops = testLoops
	if options.Hold == 0 {
		options.Hold = patience
	}
	r, err := Listen(options)
	must(t, err)
	f := fixture{r, t, make(chan struct{})}
	r.Route(routes)
	go func() { defer close(f.done); r.Run() }()
	t.Cleanup(func() { r.Drain(0); <-f.done })
	return f
}

func (f fixture) client(port Port) peer {
	conn, err := net.Dial("tcp", f.Bound[port].String())
	return newPeer(f.t, conn, err)
}

func (f fixture) fromAllClients() int64 {
	bytes, _ := f.Traffic(Primary)
	return bytes
}

// inFirstLoop runs a task where the relay's state may be touched.
func (f fixture) inFirstLoop(task func()) {
	done := make(chan struct{})
	f.post(func() { task(); close(done) })
	<-done
}

// open returns both ends of a session that is relayed.
func (f fixture) open(port Port, to fakeServer) (client, server peer) {
	f.t.Helper()
	client = f.client(port).say(hello)
	server = to.next().expect(hello).say([]byte("R"))
	return client.expect([]byte("R")), server
}

func TestBulkPassesBothWaysAndOutlivesAHalfClose(t *testing.T) {
	a := newServer(t, "a")
	f := start(t, Options{}, a.leads())
	converse(f.open(Primary, a)) // so that the bulk moves to another loop half-way
	client, server := f.open(Primary, a)
	bulk := make([]byte, 48<<20)
	_, _ = rand.Read(bulk)
	go func() { _, _ = client.Write(bulk); _ = client.CloseWrite() }()

	// While the server reads nothing, the relay stops reading too, and serves others.
	eventually(t, "the flow stalls", func() bool {
		before := f.fromAllClients()
		time.Sleep(50 * time.Millisecond)
		return before > bufferBytes && before == f.fromAllClients()
	})
	if taken := f.fromAllClients(); taken >= int64(len(bulk)) {
		t.Fatalf("the relay has buffered all %d bytes", taken)
	}
	other, _ := f.open(Primary, a)
	must(t, other.SetLinger(0))
	must(t, other.Close())

	server.expect(bulk).endsWith("")
	go func() { _, _ = server.Write(bulk); _ = server.Close() }()
	client.expect(bulk).endsWith("")
	eventually(t, "only the first session is left", func() bool { return f.Stats.Open[Primary].Load() == 1 })
}

func TestAConnectionIsHeldThroughEveryStageOfAHandover(t *testing.T) {
	a, b := newServer(t, "a"), newServer(t, "b")
	f := start(t, Options{}, &Routes{})
	query := []byte("Q, sent before any answer")
	client := f.client(Primary).say(packet(sslCode, ""))
	eventually(t, "it is held", func() bool { return f.Stats.Held[Primary].Load() == 1 })

	f.Route(a.leads())
	first := a.next().expect(packet(sslCode, "")).say([]byte("N"))
	client.expect([]byte("N")).say(append(bytes.Clone(hello), query...))
	first.expect(hello).say(fatal(cannotConnectNow, "the database system is shutting down", "")).endsWith("")
	must(t, a.next().expect(hello).Close())
	silent := a.next().expect(hello)

	f.Route(b.leads())
	silent.endsWith("")
	b.next().expect(hello).say([]byte("R")).expect(query)
	client.expect([]byte("R"))
}

func TestOnlyADeposedPrimaryLosesItsSessions(t *testing.T) {
	a, b := newServer(t, "a"), newServer(t, "b")
	f := start(t, Options{}, &Routes{Leader: a.Server, Open: true, Replicas: []Server{b.Server}})
	writer, primary := f.open(Primary, a)
	reader, standby := f.open(Replica, b)

	f.Route(&Routes{Leader: a.Server})
	f.client(Primary).say(hello)
	eventually(t, "a new connection is held", func() bool { return f.Stats.Held[Primary].Load() == 1 })
	writer.say([]byte("Q"))
	primary.expect([]byte("Q"))

	f.Route(b.leads())
	writer.endsWith("")
	reader.say([]byte("Q"))
	standby.expect([]byte("Q"))
}

func TestADeadStandbyIsPassedOver(t *testing.T) {
	a, b := newServer(t, "a"), newServer(t, "b")
	f := start(t, Options{}, &Routes{Leader: a.Server, Open: true, Replicas: []Server{b.Server}})
	first := f.client(Replica).say(hello)
	b.next().expect(hello).say(fatal(cannotConnectNow, "the database system is starting up", ""))
	a.next().expect(hello).say([]byte("R"))
	first.expect([]byte("R"))
}

func TestRefusalsAreErrorsOfPostgreSQL(t *testing.T) {
	a := newServer(t, "a")
	f := start(t, Options{Hold: time.Millisecond}, &Routes{})
	f.client(Primary).say(hello).endsWith(cannotConnectNow)
	f.client(Replica).say(packet(gssCode, "")).expect([]byte("N")).say(packet(sslCode, "")).expect([]byte("N")).say(hello).endsWith(cannotConnectNow)
	f.client(Primary).say([]byte("GET / HTTP/1.0\r\n\r\n")).endsWith(protocolViolation)
	f.client(Primary).say([]byte{0, 0, 0, 7}).endsWith(protocolViolation)
	f.client(Primary).say(bytes.Repeat(packet(sslCode, ""), 3)).endsWith(protocolViolation)

	routes := a.leads()
	routes.Trust = map[Server]Trust{a.Server: {Ident: true}}
	f.Route(routes)
	eventually(t, "the client is told of the rule", func() bool {
		return strings.Contains(f.client(Primary).say(hello).rest(), "pg_hba.conf on a")
	})
	eventually(t, "no session is left", func() bool { return f.Stats.Open[Primary].Load()+f.Stats.Held[Primary].Load() == 0 })
}

func TestTheHoldBoundsAServerThatNeverAnswers(t *testing.T) {
	a := newServer(t, "a")
	f := start(t, Options{Hold: time.Millisecond}, a.leads())
	plain, negotiating, direct := f.client(Primary).say(hello), f.client(Primary).say(packet(sslCode, "")), f.client(Primary).say([]byte{tlsHandshake})
	plain.endsWith(cannotConnectNow)
	negotiating.expect([]byte("N")).say(hello).endsWith(cannotConnectNow)
	direct.endsWith("")
	eventually(t, "no session is left", func() bool { return f.Stats.Open[Primary].Load() == 0 })
}

func TestADirectHandshakeMayComeInPartsAndMove(t *testing.T) {
	a, b := newServer(t, "a"), newServerAt(t, "b", "127.0.0.2:0")
	f := start(t, Options{}, a.leads())
	client := f.client(Primary).say([]byte("\x16first"))
	silent := a.next().expect([]byte("\x16first"))
	client.say([]byte("second"))
	silent.expect([]byte("second"))
	f.Route(b.leads())
	b.next().expect([]byte("\x16firstsecond")).say([]byte("answer"))
	client.expect([]byte("answer"))
}

func TestAGreetingThatServersHangUpOnIsGivenUp(t *testing.T) {
	a := newServer(t, "a")
	client := start(t, Options{}, a.leads()).client(Primary)
	for _, b := range hello {
		client.say([]byte{b})
	}
	for range maxHangUps {
		must(t, a.next().expect(hello).Close())
	}
	client.endsWith("")
}

func TestACancelGetsPastTheLimitAndSilentClients(t *testing.T) {
	a, b := newServer(t, "a"), newServer(t, "b")
	f := start(t, Options{MaxConnections: 1}, &Routes{Leader: a.Server, Open: true, Heard: []Server{a.Server, b.Server}})
	f.open(Primary, a)
	f.client(Primary).say(hello).endsWith(tooManyConnections)
	oldest := f.client(Primary).say(hello[:1])
	eventually(t, "it is accepted", func() bool { return f.Stats.Accepted[Primary].Load() == 3 })
	for range maxStrangers {
		f.client(Primary).say(hello[:1])
	}
	oldest.endsWith("")

	request := packet(cancelCode, "pid and a key as long as protocol 3.2's")
	client := f.client(Replica).say(packet(sslCode, "")).expect([]byte("N")).say(request)
	must(t, a.next().expect(request).Close())
	must(t, b.next().expect(request).Close())
	client.endsWith("")
}

func TestEncryptedSessionsOfOneClientShareAStandby(t *testing.T) {
	for name, apart := range map[string]bool{"by default": false, "but not with NoAffinity": true} {
		t.Run(name, func(t *testing.T) {
			a, b := newServer(t, "a"), newServer(t, "b")
			f := start(t, Options{NoAffinity: apart}, &Routes{Replicas: []Server{b.Server, a.Server}})
			for _, server := range []fakeServer{a, map[bool]fakeServer{false: a, true: b}[apart]} {
				client := f.client(Replica).say(packet(sslCode, ""))
				server.next().expect(packet(sslCode, "")).say([]byte("S"))
				client.expect([]byte("S"))
			}
		})
	}
}

func TestDrainingIsBounded(t *testing.T) {
	a := newServer(t, "a")
	f := start(t, Options{}, a.leads())
	client, _ := f.open(Primary, a)
	f.Drain(50 * time.Millisecond)
	client.endsWith("")
	<-f.done
}

func TestTrustFavoursOnlyThoseWhoWouldGain(t *testing.T) {
	subnet := Trust{Networks: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")}}
	for _, c := range []struct {
		trust       Trust
		client      string
		local, want bool
	}{
		{Trust{}, "10.9.9.9", false, false},
		{subnet, "10.0.0.7", false, false},
		{subnet, "10.9.9.9", false, true},
		{subnet, "127.0.0.1", true, false},
		{Trust{Unknown: true}, "10.9.9.9", false, true},
		{Trust{Unknown: true}, "127.0.0.1", true, false},
		{Trust{Ident: true}, "127.0.0.1", true, true},
	} {
		if got := c.trust.favours(netip.MustParseAddr(c.client), func() bool { return c.local }); got != c.want {
			t.Errorf("%+v favours %s: %v", c.trust, c.client, got)
		}
	}
}

func TestALimitBeyondTheOpenFilesIsRefused(t *testing.T) {
	if _, err := connectionLimit(1 << 30); err == nil || !strings.Contains(err.Error(), "ulimit -n") {
		t.Errorf("the error is %v", err)
	}
}
