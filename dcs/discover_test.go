package dcs

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/dnstest"
)

func ownResolver(t *testing.T) (*dnstest.Server, *net.Resolver) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return dnstest.Serve(conn), &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", conn.LocalAddr().String())
	}}
}

func TestEtcdIsFoundOnceItsSRVRecordsAppear(t *testing.T) {
	address := freeAddress(t)
	startEtcd(t, address, freeAddress(t))
	names, resolver := ownResolver(t)
	store, err := Open(Options{Etcd: config.Etcd{SRV: "db.test", SRVSuffix: "a", UseProxies: true}, Scope: "s", Resolver: resolver})
	check(t, err)
	defer store.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
	defer cancel()
	m := &member{Store: store, t: t, ctx: ctx}
	go store.Watch(ctx, m.seen.Store)
	for store.srvFailure.Load() == nil && clock.Sleep(ctx, time.Millisecond) {
	}
	brief, cancelBrief := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancelBrief()
	if _, err := store.Read(brief); err == nil || !strings.Contains(err.Error(), "there is no _etcd-client-ssl-a._tcp.db.test") {
		t.Errorf("with no record: %v", err)
	}

	names.Set("_etcd-client-a._tcp.db.test", net.SRV{Target: "localhost", Port: netip.MustParseAddrPort(address).Port()})
	m.await("a snapshot through the record", func(*Snapshot) bool { return true })
}

func TestSRVFormsAreTriedInOrderAndNeverDropTLS(t *testing.T) {
	names, resolver := ownResolver(t)
	s := &Store{open: t.Context(), options: Options{Etcd: config.Etcd{SRV: "db.test"}, Resolver: resolver}}
	expect := func(want ...string) {
		t.Helper()
		if urls, err := s.lookUpSRV(); !slices.Equal(urls, want) || (err == nil) != (want != nil) {
			t.Errorf("found %v (%v), want %v", urls, err, want)
		}
	}
	names.Set("_etcd-server._tcp.db.test", net.SRV{Target: "peer.db.test", Port: 2380})
	expect("http://peer.db.test:2379")
	names.Set("_etcd-client._tcp.db.test", net.SRV{Target: "plain.db.test", Port: 1})
	expect("http://plain.db.test:1")
	s.options.Etcd.TLS = newAccess(config.Etcd{}).tls.Load()
	expect()
	names.Set("_etcd-client-ssl._tcp.db.test", net.SRV{Target: "safe.db.test", Port: 2})
	expect("https://safe.db.test:2")
}

func TestAnEndpointLastsWhileAnySourceListsIt(t *testing.T) {
	a, b, c := "http://"+freeAddress(t), "http://"+freeAddress(t), "http://"+freeAddress(t)
	s, err := Open(Options{Etcd: config.Etcd{Endpoints: []string{a}}, Scope: "s"})
	check(t, err)
	defer s.Close()
	check(t, s.setEndpoints(fromSRV, []string{a, b, c}))
	check(t, s.setEndpoints(advertised, []string{b}))
	dropped := s.listEndpoints()[2]
	check(t, s.setEndpoints(fromSRV, nil))
	if left := s.listEndpoints(); len(left) != 2 || left[0].url != a || left[1].url != b || dropped.client.Ctx().Err() == nil {
		t.Errorf("%d endpoints are left, and the dropped one's context says %v", len(left), dropped.client.Ctx().Err())
	}
}
