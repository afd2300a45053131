package dcs

import (
	"errors"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/wal"
)

func TestAHandoverIsRequestedAndClearedOnlyOnce(t *testing.T) {
	m := join(t, "a", config.Etcd{}, anyEtcd(t))
	at := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	first, err := m.RequestHandover(m.ctx, cluster.Handover{Leader: "a", Candidate: `b"`, At: at})
	if err != nil || first.Revision == 0 || first.Candidate != `b"` || !first.At.Equal(at) {
		t.Fatalf("stored %+v: %v", first, err)
	}
	m.expect(keyFailover, `{"leader":"a","member":"b\"","scheduled_at":"2030-01-01T00:00:00+00:00"}`)
	second, err := m.RequestHandover(m.ctx, cluster.Handover{Candidate: "c"})
	check(t, err)
	if err := m.ClearHandover(m.ctx, first); !errors.Is(err, ErrChanged) {
		t.Errorf("clearing a replaced request: %v", err)
	}
	m.expect(keyFailover, `{"member":"c"}`)
	check(t, m.ClearHandover(m.ctx, second))
	m.expect(keyFailover, "{}")
	// A cleared or garbled key has a revision too, which the next request must swap on.
	for _, before := range []string{"{}", "{"} {
		m.set(keyFailover, before)
		_, err = m.RequestHandover(m.ctx, cluster.Handover{Leader: "a"})
		check(t, err)
	}

	for text, want := range map[string]struct {
		leader, candidate string
		problems          int
	}{
		"a:b": {"a", "b", 0}, "a:": {"a", "", 0}, "": {}, "null": {}, `{"member":"b"}`: {"", "b", 0},
		`{"leader":"a","scheduled_at":"2030-01-01T00:00:00.5+02:00"}`: {"a", "", 0},
		`{"leader":"a","scheduled_at":"soon"}`:                        {problems: 1}, `{"leader":1}`: {problems: 1},
	} {
		s := m.set(keyFailover, text)
		if got := s.View.Handover; got.Leader != want.leader || got.Candidate != want.candidate || len(s.Problems) != want.problems {
			t.Errorf("%s is read as %+v, with problems %q", text, got, s.Problems)
		}
	}
}

func TestConfigIsSwappedOnItsRevision(t *testing.T) {
	m := join(t, "a", config.Etcd{}, anyEtcd(t))
	check(t, m.PutConfig(m.ctx, []byte(`{"ttl":40}`), 0))
	if err := m.PutConfig(m.ctx, []byte(`{"ttl":50}`), 0); !errors.Is(err, ErrChanged) {
		t.Errorf("on an old revision: %v", err)
	}
	m.expect(keyConfig, `{"ttl":40}`)
	check(t, m.PutConfig(m.ctx, []byte(`{"ttl":50}`), m.seen.Load().View.Version.Config))
	m.expect(keyConfig, `{"ttl":50}`)
}

func TestLeadAndResignKeepPatronisKeys(t *testing.T) {
	m := join(t, "a", config.Etcd{}, anyEtcd(t))
	record := cluster.Record{
		Generation: 1, Term: 1, SystemID: "7", Leader: cluster.Voter{Name: "a"}, Mode: cluster.SyncOff,
		Members: []cluster.Address{{Name: "a", APIURL: "http://a"}, {Name: "b", APIURL: "http://b"}, {Name: "gone"}},
	}
	write := func(kind cluster.WriteKind) {
		t.Helper()
		if v := m.commit(cluster.Write{Kind: kind, Base: m.seen.Load().View.Version, Record: &record}); v.Record.Generation != record.Generation {
			t.Fatalf("generation %d did not land", record.Generation)
		}
		record.Generation++
	}
	write(cluster.Lead)
	m.expect(keyFailover, "")
	m.expect(keyFailsafe, "")

	const request = `{"leader":"a"}`
	m.set(keyFailover, request)
	record.Failsafe = []string{"a", "b"}
	write(cluster.Lead)
	m.expect(keyFailover, request)
	m.expect(keyFailsafe, `{"a":"http://a","b":"http://b"}`)
	record.Term = record.Generation
	write(cluster.Lead)
	m.expect(keyFailover, "{}")

	record.Release = &cluster.Release{Successor: "b"}
	write(cluster.Resign)
	m.expect(keyFailover, "{}")
	record.Kind, record.Release.Successor = cluster.Mixed, "a"
	write(cluster.Resign)
	m.expect(keyFailover, "{}")
	record.Release.Successor = "b"
	write(cluster.Resign)
	m.expect(keyFailover, `{"leader":"a","member":"b"}`)
	m.expect(keyLeader, "")
}

func TestAWitnessWritesTheRecordAlone(t *testing.T) {
	m := join(t, "a", config.Etcd{}, anyEtcd(t))
	stale := m.set(keyLeader, "p").View.Version
	before := m.set(keySync, `{"leader":"p","sync_standby":"a"}`).View.Version
	record := &cluster.Record{SystemID: "7", Kind: cluster.UnderPatroni, Leader: cluster.Voter{Name: "p"}, Mode: cluster.SyncOff}
	if v := m.commit(cluster.Write{Kind: cluster.Witness, Base: stale, Record: record}); v.Record != nil {
		t.Error("it landed although /sync had changed")
	}
	v := m.commit(cluster.Write{Kind: cluster.Witness, Base: before, Record: record})
	after := v.Version
	if after.Record, after.RecordText = 0, ""; v.Record == nil || after != before {
		t.Errorf("from %+v to %+v", before, v.Version)
	}
}

func TestTakeoversAreCountedOnceAndOnlyTheLatestKept(t *testing.T) {
	m := join(t, "a", config.Etcd{}, anyEtcd(t))
	if err := m.AddTakeover(m.ctx, cluster.Takeover{}); !errors.Is(err, ErrNotLeader) {
		t.Errorf("from a standby: %v", err)
	}
	check(t, m.lead(cluster.Version{}, 0))
	m.set(keyTakeovers, "garbled")
	for i := range keptTakeovers + 2 {
		takeover := cluster.Takeover{Timeline: wal.Timeline(i), Planned: i == 0}
		check(t, m.AddTakeover(m.ctx, takeover))
		check(t, m.AddTakeover(m.ctx, takeover))
	}
	s, err := m.Read(m.ctx)
	check(t, err)
	if all := s.Takeovers; all.Switchovers != 1 || all.Failovers != keptTakeovers+1 || len(all.Latest) != keptTakeovers || all.Latest[0].Timeline != 2 {
		t.Errorf("stored %+v", all)
	}
	const newer = `{"format":2}`
	m.set(keyTakeovers, newer)
	check(t, m.AddTakeover(m.ctx, cluster.Takeover{}))
	m.expect(keyTakeovers, newer)
}

func TestHistoryKeepsToItsLimit(t *testing.T) {
	m := join(t, "a", config.Etcd{}, anyEtcd(t))
	check(t, m.lead(cluster.Version{}, 0))
	history := wal.History{{Timeline: 1}, {Timeline: 2, Begin: 10}, {Timeline: 3, Begin: 20}, {Timeline: 4, Begin: 30}}
	at := time.Unix(0, 0).UTC()
	check(t, m.PutHistory(m.ctx, history[:3], 5, "b", at))
	check(t, m.PutHistory(m.ctx, history, 2, "a", at))
	const why = `"no recovery target specified","1970-01-01T00:00:00.000000+00:00"`
	m.expect(keyHistory, `[[2,20,`+why+`,"b"],[3,30,`+why+`,"a"]]`)
	if keys := m.seen.Load().View.Patroni; keys.Branch.Timeline != 4 || keys.Promoted != "a" {
		t.Errorf("read back as %+v", keys)
	}
}

func TestRemovingAClusterSparesOneWhoseNameBeginsTheSame(t *testing.T) {
	m := join(t, "a", config.Etcd{}, anyEtcd(t))
	check(t, errors.Join(m.lead(cluster.Version{}, 0), m.EnsureSecret(m.ctx)))
	client, neighbour := m.listEndpoints()[0].client, m.prefix[:len(m.prefix)-1]+"0/leader"
	_, err := client.Put(m.ctx, neighbour, "x")
	check(t, errors.Join(err, m.RemoveCluster(m.ctx)))
	kept, err := client.Get(m.ctx, neighbour)
	check(t, err)
	if left := m.latest.Load().keys; len(left) != 0 || kept.Count != 1 {
		t.Errorf("%d of its keys are left, and %d of its neighbour's", len(left), kept.Count)
	}
}
