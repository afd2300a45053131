package agent

import (
	"encoding/json"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/nodestate"
	"github.com/pgbaton/pgbaton/internal/peer"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgtest"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// The samples are what released versions have stored. Never edit one.
func TestMemoryOfFormat1OpensWhole(t *testing.T) {
	got, err := nodestate.File[ha.Memory]("testdata/memory-1.json").Load()
	if err != nil {
		t.Fatal(err)
	}
	branch := wal.Branch{Timeline: 2, Begin: 0x3000060, Creator: "A1"}
	want := ha.Memory{
		Record: &cluster.Record{
			Generation: 12, Term: 9, Writer: 1<<64 - 1, Store: 14841639068965178418, SystemID: "7321456987012345678",
			Leader: cluster.Voter{Name: "a", DataID: "A1"}, Branch: branch, Mode: cluster.SyncQuorum,
			Quorum: cluster.Quorum{Voters: []cluster.Voter{{Name: "b", DataID: "B1"}, {Name: "c", DataID: "C1"}}, Acks: 1},
			Hold:   30 * time.Second, Paused: true,
			Release: &cluster.Release{Cause: "a switchover was requested", Successor: "b", Patience: 4 * time.Second, End: 0x4000000},
			Members: []cluster.Address{
				{Name: "a", APIURL: "http://10.0.0.1:8008/patroni"},
				{Name: "b", APIURL: "http://10.0.0.2:8008/patroni"},
				{Name: "c", APIURL: "http://10.0.0.3:8008/patroni"},
			},
		},
		VotedUnder: 8, LongestPromise: 2 * time.Second, DataID: "B1",
		Lineage: wal.History{{Timeline: 1, Creator: "C1"}, branch}, Unborn: true, Slots: []string{"a", "c"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestConfigOfFormat1OpensWhole(t *testing.T) {
	a := &agent{configFile: nodestate.File[json.RawMessage]("testdata/config-1.json")}
	a.local.Store(&config.Local{})
	if err := a.loadFallbackConfig(); err != nil {
		t.Fatal(err)
	}
	if s := a.dynamic.Settings; !s.Paused || s.TTL != 40*time.Second || s.Mode != cluster.SyncQuorum {
		t.Errorf("settings %+v", s)
	}
}

func TestInconsistentRecordFromAMemberIsDropped(t *testing.T) {
	dir, err := datadir.Open(filepath.Join(t.TempDir(), "data"), pgbin.Dir(pgtest.BinDir(t)), hclog.NewNullLogger())
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	a := &agent{ctx: t.Context(), inbox: make(chan message, 3), server: postgres.New(postgres.Options{Dir: dir})}
	defer a.server.Close()
	a.peers = peer.NewSender[ha.Report]("test", nil, hclog.NewNullLogger())
	sound := cluster.Record{Leader: cluster.Voter{Name: "a"}, Mode: cluster.SyncQuorum}
	unsound := sound
	unsound.Quorum.Acks = 1
	for record, want := range map[*cluster.Record]int{nil: 1, &sound: 1, &unsound: 0} {
		before := len(a.inbox)
		a.hear(&ha.Report{Record: record})
		if got := len(a.inbox) - before; got != want {
			t.Errorf("%d events for the record %+v", got, record)
		}
	}
}

// A reload takes the last snapshot in again, to apply the local settings to it.
func TestAReloadIsNoWordFromEtcd(t *testing.T) {
	dynamic, err := config.ParseDynamic(nil)
	if err != nil {
		t.Fatal(err)
	}
	seen := time.Now().Add(-time.Hour)
	a := &agent{etcdSeen: seen, dynamic: dynamic, stored: &dcs.Snapshot{View: &cluster.View{}, Dynamic: dynamic}}
	a.publisher = newPublisher(a)
	a.local.Store(&config.Local{})
	a.snapshot.Store(&api.Snapshot{})
	if a.takeIn(a.stored); !a.etcdSeen.Equal(seen) {
		t.Error("an etcd that has been silent for an hour counts as just seen")
	}
}
