package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// watch returns what a node's stream says, keep-alives included.
func (n *fakeNode) watch(t *testing.T) <-chan *Announcement {
	heard := make(chan *Announcement, 1000)
	go func() {
		defer close(heard)
		_ = Client{URL: n.url}.Watch(t.Context(), func(a *Announcement) error { heard <- a; return nil })
	}()
	return heard
}

func TestWatchTellsOfEachSnapshotAndOfAuthorityRunningOut(t *testing.T) {
	a, _ := newPair(t)
	a.update(func(s *Snapshot) {
		s.Record, s.Member.ConnURL, s.Superseded = s.View.Record, "postgres://me:secret@10.0.0.1:5432/postgres", make(chan struct{})
	})
	heard := a.watch(t)
	first := <-heard
	if !first.Writable || first.Readable || first.Address != "10.0.0.1:5432" || first.Leader != "a" || len(first.Members) != 2 {
		t.Fatalf("the leader announces %+v", first)
	}
	if again := <-heard; again != first {
		t.Fatalf("with nothing new, it sent %+v rather than a keep-alive", again)
	}
	// No snapshot follows this one, as if the loop were stuck.
	a.update(func(s *Snapshot) {
		close(s.Superseded)
		s.Superseded, s.Status.Opening, s.Status.LeadsUntil = nil, true, clock.Now().Add(50*time.Millisecond)
	})
	for range 5 {
		if said := <-heard; !said.Writable && !said.Opening {
			return
		}
	}
	t.Error("it still asks for clients")
}

func TestWatchesAreBoundedAndLeaveRoomForHealthChecks(t *testing.T) {
	a, _ := newPair(t)
	for range maxWatches {
		<-a.watch(t)
	}
	err := Client{URL: a.url}.Watch(t.Context(), func(*Announcement) error { return context.Canceled })
	if !errors.Is(err, ErrNoWatch) {
		t.Errorf("one watch too many ends with %v", err)
	}
	if _, _, err := (Client{URL: a.url}).call(t.Context(), http.MethodGet, "/primary", nil, nil); err != nil {
		t.Error(err)
	}
}

func TestOneAddressCannotKeepOthersFromWatching(t *testing.T) {
	a, _ := newPair(t)
	var newest <-chan *Announcement
	for range maxWatches {
		newest = a.watch(t)
		<-newest
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
	response, err := (&http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}}).Get(a.url + watchPath)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		t.Fatalf("a watcher at another address gets %s", response.Status)
	}
	for range newest {
		continue // until it has made room
	}
	if err := (Client{URL: a.url}).Watch(t.Context(), func(*Announcement) error { return context.Canceled }); !errors.Is(err, ErrNoWatch) {
		t.Errorf("the attempt to take the place back ends with %v", err)
	}
}

func TestWatchersWithOneEachDisplaceNobody(t *testing.T) {
	var seats watchSeats
	for i := range maxWatches + 1 {
		if _, leave := seats.enter(t.Context(), netip.AddrFrom4([4]byte{10, 0, 0, byte(i)})); (leave != nil) != (i < maxWatches) {
			t.Fatalf("watcher %d is admitted: %v", i, leave != nil)
		}
	}
}

func TestACheckWaitsOnlyForAServerThatIsDown(t *testing.T) {
	a, _ := newPair(t)
	check := func(wait, state string) string {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, a.url+"/primary?wait="+wait, nil)
		request.Header.Set(haproxyState, state)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err.Error()
		}
		defer func() { _ = response.Body.Close() }()
		body, _ := io.ReadAll(response.Body)
		return fmt.Sprint(response.StatusCode, " ", string(body))
	}
	a.update(func(s *Snapshot) { s.Status.Writable, s.Superseded = false, make(chan struct{}) })
	for _, c := range []struct{ wait, state, want string }{
		{"1ms", "DOWN; name=primary/a", "503 " + stillDown},
		{"1ms", "", "503 " + stillDown},
		{"5s", "UP 7/8; name=primary/a", "503 {"},
		{"5s", "NOLB; name=primary/a", "503 {"},
		{"6s", "", "400 wait must"},
		{"soon", "UP", "400 wait must"},
	} {
		if got := check(c.wait, c.state); !strings.HasPrefix(got, c.want) {
			t.Errorf("wait=%s in state %q is answered %q", c.wait, c.state, got)
		}
	}
	time.AfterFunc(50*time.Millisecond, func() {
		a.update(func(s *Snapshot) {
			defer close(s.Superseded)
			s.Status.Writable, s.Superseded = true, nil
		})
	})
	if got := check("5s", "DOWN"); !strings.HasPrefix(got, "200 {") {
		t.Errorf("a check that waits for the promotion is answered %q", got)
	}
}

func TestAWatcherLearnsOnlyOfRulesThatItCouldUse(t *testing.T) {
	network := netip.MustParsePrefix
	own := func() ([]netip.Prefix, error) {
		return []netip.Prefix{network("127.0.0.1/8"), network("10.0.0.1/24")}, nil
	}
	for _, c := range []struct {
		rule          pgstate.HostRule
		watcher, want string
	}{
		{pgstate.HostRule{Network: network("127.0.0.1/32")}, "10.0.0.1", "[127.0.0.1/32] []"},
		{pgstate.HostRule{Network: network("127.0.0.1/32")}, "10.0.0.2", "[] []"},
		{pgstate.HostRule{Network: network("10.7.0.0/16")}, "10.0.0.1", "[] []"},
		{pgstate.HostRule{Word: "samehost"}, "127.0.0.1", "[127.0.0.1/32 10.0.0.1/32] []"},
		{pgstate.HostRule{Word: "db1.example"}, "10.0.0.1", "[127.0.0.1/32 10.0.0.1/32] []"},
		{pgstate.HostRule{Word: "localhost", Ident: true}, "10.0.0.1", "[] [127.0.0.1/32]"},
		{pgstate.HostRule{Word: "samenet"}, "10.0.0.2", "[10.0.0.0/24] []"},
		{pgstate.HostRule{Word: "all"}, "10.0.0.1", "[] []"},
		{pgstate.HostRule{Word: "all", Ident: true}, "10.0.0.2", "[] [0.0.0.0/0]"},
	} {
		access := &pgstate.Access{Passwordless: []pgstate.HostRule{c.rule}}
		told := passwordlessFor(netip.MustParseAddr(c.watcher), access, own)
		if fmt.Sprint(told.Trust, told.Ident) != c.want || told.Caller.String() != c.watcher {
			t.Errorf("of %+v, %s is told %v, not %s", c.rule, c.watcher, told, c.want)
		}
	}
}
