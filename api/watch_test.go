package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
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
		s.Superseded, s.Status.LeadsUntil = nil, clock.Now().Add(50*time.Millisecond)
	})
	for range 5 {
		if !(<-heard).Writable {
			return
		}
	}
	t.Error("it is still writable")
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
