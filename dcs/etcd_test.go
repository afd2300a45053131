package dcs

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgtest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func freeAddress(t *testing.T) string { return fmt.Sprint("127.0.0.1:", pgtest.FreePort(t)) }

// startEtcd starts an empty etcd, whose cluster ID follows from peer.
func startEtcd(t *testing.T, client, peer string) (stop func()) {
	c := embed.NewConfig()
	c.Dir, c.UnsafeNoFsync, c.TickMs, c.ElectionMs, c.BcryptCost = t.TempDir(), true, 10, 100, 4
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	c.ListenClientUrls, c.ListenPeerUrls = []url.URL{{Scheme: "http", Host: client}}, []url.URL{{Scheme: "http", Host: peer}}
	c.AdvertiseClientUrls, c.AdvertisePeerUrls = c.ListenClientUrls, c.ListenPeerUrls
	c.InitialCluster = c.InitialClusterFromName(c.Name)
	server, err := embed.StartEtcd(c)
	check(t, err)
	<-server.Server.ReadyNotify()
	stop = sync.OnceFunc(server.Close)
	t.Cleanup(stop)
	return stop
}

// A stallingWriter swallows what it is given once stalled.
type stallingWriter struct {
	net.Conn
	stalled *atomic.Bool
}

func (w stallingWriter) Write(p []byte) (int, error) {
	if w.stalled.Load() {
		return len(p), nil
	}
	return w.Conn.Write(p)
}

func startProxy(t *testing.T, target string, stalled *atomic.Bool) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(stallingWriter{to, stalled}, from)
		_ = to.Close()
	}
	go func() {
		for in, err := listener.Accept(); err == nil; in, err = listener.Accept() {
			if out, err := net.Dial("tcp", target); err == nil {
				go pipe(in, out)
				go pipe(out, in)
			}
		}
	}()
	return listener.Addr().String()
}

// A member is a Store under Watch.
type member struct {
	*Store
	t    *testing.T
	ctx  context.Context
	seen atomic.Pointer[Snapshot]
}

func join(t *testing.T, name string, etcd config.Etcd, addresses ...string) *member {
	for _, address := range addresses {
		etcd.Endpoints = append(etcd.Endpoints, "http://"+address)
	}
	store, err := Open(Options{Etcd: etcd, Scope: t.Name(), Name: name})
	check(t, err)
	t.Cleanup(store.Close)
	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
	t.Cleanup(cancel)
	m := &member{Store: store, t: t, ctx: ctx}
	go store.Watch(ctx, m.seen.Store)
	m.await("a first snapshot", func(*Snapshot) bool { return true })
	return m
}

func (m *member) await(what string, holds func(*Snapshot) bool) *Snapshot {
	m.t.Helper()
	for clock.Sleep(m.ctx, time.Millisecond) {
		if s := m.seen.Load(); s != nil && holds(s) {
			return s
		}
	}
	m.t.Fatalf("never saw %s", what)
	return nil
}
