package dcs

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
)

// commit returns the view that was delivered by the time that Commit returned.
func (m *member) commit(w cluster.Write) *cluster.View {
	m.t.Helper()
	check(m.t, m.Commit(m.ctx, w))
	return m.seen.Load().View
}

func (m *member) newLease() cluster.LeaseID {
	id, err := m.grant(m.ctx, time.Minute)
	check(m.t, err)
	return cluster.LeaseID(id)
}

func (m *member) revoke(lease cluster.LeaseID) *cluster.View {
	_, err := m.listEndpoints()[0].client.Revoke(m.ctx, clientv3.LeaseID(lease))
	check(m.t, err)
	s, err := m.Read(m.ctx)
	check(m.t, err)
	return s.View
}

func TestReservationLastsAsLongAsItsLeaseUntilTheClusterExists(t *testing.T) {
	m := join(t, "a", config.Etcd{}, anyEtcd(t))
	first, second := m.newLease(), m.newLease()
	m.commit(cluster.Write{Kind: cluster.Reserve, Lease: first})
	if v := m.commit(cluster.Write{Kind: cluster.Reserve, Lease: second}); v.InitializeLease != first || v.SystemID != "" {
		t.Fatalf("after two reservations: %+v", v)
	}
	v := m.commit(cluster.Write{Kind: cluster.Reserve, Base: m.revoke(first).Version, Lease: second})
	if v.InitializeLease != second {
		t.Fatalf("after the first lease ended: %+v", v)
	}
	check(t, m.lead(v.Version, second))
	if v := m.revoke(second); v.SystemID != "7" || v.Version.Leader != 0 || v.Record == nil {
		t.Errorf("after the founder's lease ended: %+v", v)
	}
}

func TestDeposingRacesWithTheReturnToTheLease(t *testing.T) {
	m := join(t, "a", config.Etcd{}, anyEtcd(t))
	check(t, m.lead(cluster.Version{}, 0))
	armed, lease := m.seen.Load().View.Version, m.newLease()
	check(t, m.lead(armed, lease))
	held := m.commit(cluster.Write{Kind: cluster.Depose, Base: armed})
	if held.LeaderLease != lease {
		t.Fatalf("a late deposal landed: %+v", held)
	}
	m.commit(cluster.Write{Kind: cluster.Depose, Base: held.Version})
	check(t, m.lead(held.Version, lease))
	if v := m.seen.Load().View; v.Version.Leader != 0 || v.Version.Record != held.Version.Record || v.SyncEdited {
		t.Errorf("after a deposal and a late renewal: %+v", v)
	}
}

func TestResignationIsVoidedByAChangeToAnyDecidingKey(t *testing.T) {
	m := join(t, "a", config.Etcd{}, anyEtcd(t))
	check(t, m.lead(cluster.Version{}, 0))
	released := *m.seen.Load().View.Record
	released.Release = &cluster.Release{Cause: "asked"}
	for _, key := range []string{keyLeader, keyRecord, keySync, keyConfig, keyInitialize} {
		base := m.seen.Load().View.Version
		m.set(key, string(m.latest.Load().keys[key].data))
		if v := m.commit(cluster.Write{Kind: cluster.Resign, Base: base, Record: &released}); v.Leader != "a" {
			t.Fatalf("it landed although %s was rewritten", key)
		}
	}
	base := m.set(keyStatus, `{}`).View.Version
	beforeWipe := base
	beforeWipe.RecordText += " "
	if v := m.commit(cluster.Write{Kind: cluster.Resign, Base: beforeWipe, Record: &released}); v.Leader != "a" {
		t.Fatal("it landed on another record at the same revisions")
	}
	if v := m.commit(cluster.Write{Kind: cluster.Resign, Base: base, Record: &released}); v.Version.Leader != 0 || v.Record.Release == nil || v.SyncEdited {
		t.Errorf("after resigning: %+v", v)
	}
}

func TestNoWriteTouchesANewerFormat(t *testing.T) {
	m := join(t, "a", config.Etcd{}, anyEtcd(t))
	check(t, m.lead(cluster.Version{}, 0))
	record := m.seen.Load().View.Record
	s := m.set(keyRecord, `{"format":2,"quorum":"any"}`)
	if s.View.Record != nil || len(s.Problems) != 1 || !strings.Contains(s.Problems[0], "upgrade") {
		t.Errorf("record %+v, problems %q", s.View.Record, s.Problems)
	}
	for _, kind := range []cluster.WriteKind{cluster.Reserve, cluster.Lead, cluster.Resign, cluster.Depose} {
		if err := m.Commit(m.ctx, cluster.Write{Kind: kind, Base: s.View.Version, Record: record}); !errors.Is(err, ErrNewerFormat) {
			t.Errorf("write of kind %d: %v", kind, err)
		}
	}
	m.expect(keyLeader, "a")
}

func TestWatchFromACompactedRevisionStartsAgain(t *testing.T) {
	m := join(t, "a", config.Etcd{}, anyEtcd(t))
	e := m.listEndpoints()[0]
	old, err := attempt(m.ctx, e, m.reading(&pb.TxnRequest{}))
	check(t, err)
	m.set(keyStatus, `{"optime":1}`)
	m.set(keyStatus, `{"optime":2}`)
	_, err = e.client.Compact(m.ctx, m.latest.Load().revision, clientv3.WithCompactPhysical())
	check(t, err)
	if err := m.watchFrom(m.ctx, e, old); !errors.Is(err, errWatchEnded) {
		t.Errorf("the watch ended with %v", err)
	}
	if got := m.seen.Load().View.Optime; got != 2 {
		t.Errorf("the view went back to %d", got)
	}
}

// A lineWriter keeps the last line that was logged.
type lineWriter struct{ last atomic.Pointer[string] }

func (w *lineWriter) Write(p []byte) (int, error) {
	w.last.Store(new(string(p)))
	return len(p), nil
}

func TestFullEtcdIsLogged(t *testing.T) {
	address := freeAddress(t)
	startEtcd(t, address, freeAddress(t))
	m := join(t, "a", config.Etcd{}, address)
	_, err := pb.NewMaintenanceClient(m.listEndpoints()[0].conn).Alarm(m.ctx,
		&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE})
	check(t, err)
	var log lineWriter
	options := m.options
	options.Log = hclog.New(&hclog.LoggerOptions{Output: &log})
	store, err := Open(options)
	check(t, err)
	defer store.Close()
	go store.KeepLease(m.ctx, func(cluster.LeaseID, mono.Instant) {})
	m.await("the cause in the log", func(*Snapshot) bool {
		line := log.last.Load()
		return line != nil && strings.Contains(*line, "is full")
	})
}

// The sample is what released versions have stored. Never edit it.
func TestRecordOfFormat1OpensWhole(t *testing.T) {
	sample, err := os.ReadFile("testdata/record-1.json")
	check(t, err)
	record, err := parseRecord(sample)
	check(t, err)
	again, err := json.Marshal(storedRecord{1, *record})
	check(t, err)
	if string(again) != strings.TrimSpace(string(sample)) {
		t.Errorf("read as %s", again)
	}
}
