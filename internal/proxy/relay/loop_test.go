package relay

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// converse keeps a session busy until it has settled on a loop.
func converse(client, server peer) {
	for range settlingReads {
		client.say([]byte("Q"))
		server.expect([]byte("Q")).say([]byte("Z"))
		client.expect([]byte("Z"))
	}
}

func (f fixture) becomesEmpty() {
	f.t.Helper()
	eventually(f.t, "no session is counted", func() (empty bool) {
		f.inFirstLoop(func() {
			empty = f.admitted+f.strangers.Len()+len(f.ties)+slices.Max(f.settled) == 0
			for _, load := range f.loads {
				empty = empty && load.sessions == 0
			}
		})
		return empty
	})
}

func TestBusySessionsAreSharedOutAndStillCutOff(t *testing.T) {
	a, b := newServer(t, "a"), newServer(t, "b")
	f := start(t, Options{}, a.leads())
	var clients []peer
	for range 2 * testLoops {
		client, server := f.open(Primary, a)
		converse(client, server)
		clients = append(clients, client)
	}
	for i, l := range f.loops {
		if l.fromClients[Primary].Load() == 0 {
			t.Errorf("loop %d has forwarded nothing", i)
		}
	}
	if got, want := f.fromAllClients(), int64(len(clients)*(len(hello)+settlingReads)); got != want {
		t.Errorf("%d bytes are counted, not %d", got, want)
	}
	f.Route(b.leads())
	for _, client := range clients {
		client.endsWith("")
	}
	f.becomesEmpty()
}

func TestASessionThatMovesAsItsPrimaryIsDeposedIsCutOff(t *testing.T) {
	a, b := newServer(t, "a"), newServer(t, "b")
	f := start(t, Options{}, a.leads())
	converse(f.open(Primary, a))
	client, _ := f.open(Primary, a)
	f.inFirstLoop(func() {
		for _, e := range f.ends {
			if e != nil && e.session != nil && e.session.settled == nil {
				f.settle(e.session)
			}
		}
		f.reroute(b.leads())
	})
	client.endsWith("")
	f.becomesEmpty()
}

func TestAnEncryptedCancelIsAdmittedForASessionOnAnotherLoop(t *testing.T) {
	a := newServer(t, "a")
	f := start(t, Options{MaxConnections: 2}, a.leads())
	converse(f.open(Primary, a))
	request := packet(sslCode, "")
	client := f.client(Primary).say(request)
	server := a.next().expect(request).say([]byte("S"))
	converse(client.expect([]byte("S")), server)
	client.say([]byte("Q"))
	server.expect([]byte("Q"))
	f.client(Primary).say(request)
	a.next().expect(request)
}

func TestASessionThatCannotBeWatchedIsClosed(t *testing.T) {
	a := newServer(t, "a")
	f := start(t, Options{}, a.leads())
	client, _ := f.open(Primary, a)
	f.inFirstLoop(func() {
		for _, e := range f.ends {
			if e != nil && e.session != nil {
				// Taken from the set behind the loop's back, it makes the next change fail.
				_ = unix.EpollCtl(f.epoll, unix.EPOLL_CTL_DEL, e.fd, nil)
				f.watch(e, unix.EPOLLOUT)
			}
		}
	})
	client.endsWith("")
	f.becomesEmpty()
}
