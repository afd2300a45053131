package dcs

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// anyEtcd is a new etcd, or the one at PGBATON_TEST_ETCD.
func anyEtcd(t *testing.T) string {
	address := os.Getenv("PGBATON_TEST_ETCD")
	if address == "" {
		address = freeAddress(t)
		startEtcd(t, address, freeAddress(t))
	}
	return address
}

func (m *member) lead(base cluster.Version, lease cluster.LeaseID) error {
	return m.Commit(m.ctx, cluster.Write{Kind: cluster.Lead, Base: base, Lease: lease, Record: &cluster.Record{
		SystemID: "7", Leader: cluster.Voter{Name: m.options.Name}, Mode: cluster.SyncQuorum,
		Quorum: cluster.NewQuorum([]cluster.Voter{{Name: "x"}, {Name: "y"}}, 1),
	}})
}

func (m *member) set(key, text string) *Snapshot {
	_, err := m.listEndpoints()[0].client.Put(m.ctx, m.prefix+key, text)
	check(m.t, err)
	s, err := m.Read(m.ctx)
	check(m.t, err)
	return s
}

func (m *member) expect(key, want string) {
	m.t.Helper()
	_, err := m.Read(m.ctx)
	if got := string(m.latest.Load().keys[key].data); err != nil || got != want {
		m.t.Errorf("%s = %s (%v), want %s", key, got, err, want)
	}
}

func TestOnlyOneOfTwoCandidatesLeads(t *testing.T) {
	address := anyEtcd(t)
	a, b := join(t, "a", config.Etcd{}, address), join(t, "b", config.Etcd{}, address)
	if err := a.lead(cluster.Version{}, 99); !errors.Is(err, ErrLeaseGone) {
		t.Errorf("leading on no lease: %v", err)
	}
	check(t, a.lead(cluster.Version{}, 0))
	check(t, b.lead(cluster.Version{}, 0))
	if v := b.seen.Load().View; v.Leader != "a" || v.SystemID != "7" || v.SyncEdited || v.Settings.Mode != cluster.SyncQuorum {
		t.Errorf("the loser sees %+v", v)
	}
	a.expect(keySync, `{"leader":"a","quorum":1,"sync_standby":"x,y"}`)
	if err := b.PutStatus(b.ctx, Status{Optime: 1}); !errors.Is(err, ErrNotLeader) {
		t.Errorf("status from a standby: %v", err)
	}
	history := wal.History{{Timeline: 1}, {Timeline: 2, Begin: 64}}
	check(t, a.PutHistory(a.ctx, history, 0, "a", time.Unix(0, 0).UTC()))
	check(t, a.PutHistory(a.ctx, history, 0, "b", time.Now()))
	a.expect(keyHistory, `[[1,64,"no recovery target specified","1970-01-01T00:00:00.000000+00:00","a"]]`)

	good := a.set(keyConfig, `{"ttl":40}`)
	if s := a.set(keyConfig, `{`); s.Dynamic != good.Dynamic || s.View.Record != good.View.Record || len(s.Problems) != 1 {
		t.Errorf("after a malformed /config: %+v", s)
	}
	if !a.set(keySync, `{}`).View.SyncEdited {
		t.Error("an edit of /sync went unnoticed")
	}
	if err := a.lead(a.set(keyRecord, `{"format":2,"leader":1}`).View.Version, 0); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("writing over a newer format: %v", err)
	}
}

func TestLeaseIsReplacedWhenLostOrOutdated(t *testing.T) {
	m := join(t, "a", config.Etcd{}, anyEtcd(t))
	var lease atomic.Int64
	go m.KeepLease(m.ctx, func(id cluster.LeaseID, _ mono.Instant) { lease.Store(int64(id)) })
	other := func(old int64) int64 {
		m.await("a new lease", func(*Snapshot) bool { id := lease.Load(); return id != 0 && id != old })
		return lease.Load()
	}
	first := other(0)
	check(t, m.PutMember(m.ctx, cluster.Member{}))
	m.await("the member", func(s *Snapshot) bool { return len(s.View.Members) == 1 })
	m.set(keyConfig, `{"ttl":40}`)
	second := other(first)
	check(t, m.PutMember(m.ctx, cluster.Member{}))
	client := m.listEndpoints()[0].client
	key, err := client.Get(m.ctx, m.prefix+"members/a")
	check(t, err)
	_, err = client.Revoke(m.ctx, clientv3.LeaseID(key.Kvs[0].Lease))
	check(t, err)
	other(second)
}

func TestSilentEndpointStopsNeitherWritesNorWatch(t *testing.T) {
	address := anyEtcd(t)
	var stalled atomic.Bool
	a := join(t, "a", config.Etcd{UseProxies: true}, startProxy(t, address, &stalled), address)
	silent := a.listEndpoints()[0]
	stalled.Store(true)
	join(t, "b", config.Etcd{}, address).set(keyStatus, `{"optime":5}`)
	a.await("b's write", func(s *Snapshot) bool { return s.View.Optime == 5 })
	a.prefer(silent)
	check(t, a.lead(cluster.Version{}, 0))
	a.expect(keyLeader, "a")
}

func TestWipedEtcdIsNoticedAndRefilled(t *testing.T) {
	address, peer := freeAddress(t), freeAddress(t)
	stop := startEtcd(t, address, peer)
	m := join(t, "a", config.Etcd{}, address)
	check(t, m.EnsureSecret(m.ctx))
	secret := m.set(keyConfig, `{"ttl":40}`).Secret
	stop()
	brief, cancel := context.WithTimeout(m.ctx, 100*time.Millisecond)
	defer cancel()
	if _, err := m.Read(brief); err == nil || !strings.Contains(err.Error(), address) {
		t.Errorf("reading from a stopped etcd: %v", err)
	}
	startEtcd(t, address, peer)
	m.await("the wipe", func(s *Snapshot) bool { return s.Secret == "" })
	check(t, m.EnsureSecret(m.ctx))
	check(t, m.lead(cluster.Version{}, 0))
	m.expect(keySecret, secret)
	m.expect(keyConfig, `{"ttl":40}`)
}

func TestInvalidTokenIsReplaced(t *testing.T) {
	address := freeAddress(t)
	startEtcd(t, address, freeAddress(t))
	m := join(t, "a", config.Etcd{Username: "root", Password: "pw"}, address)
	e := m.listEndpoints()[0]
	_, addErr := e.client.UserAdd(m.ctx, "root", "pw")
	_, grantErr := e.client.UserGrantRole(m.ctx, "root", "root")
	_, enableErr := e.client.AuthEnable(m.ctx)
	check(t, errors.Join(addErr, grantErr, enableErr))
	check(t, m.lead(cluster.Version{}, 0))
	e.token.Store(&token{text: "expired.1", wanted: m.access.login.Load()})
	m.expect(keyLeader, "a")
}

func FuzzValues(f *testing.F) {
	for _, seed := range []string{"", "null", "[[1]]", `{"ttl":[]}`, `{"format":1,"leader":{"name":"a"},"mode":"on","quorum":{"acks":1}}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		st := state{image: image{keys: map[string]value{}}}
		for _, key := range []string{keyRecord, keyConfig, keyStatus, keyHistory, keyMembers + "a"} {
			st.keys[key] = value{data: data, revision: 1}
		}
		st.decode(&state{}, &config.Dynamic{})
		if v := st.snapshot.View; v.Version.Record != 1 || v.Record != nil && v.Record.Quorum.Electors() < 1 {
			t.Errorf("decoded %+v", v)
		}
	})
}
