package dcs

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/wal"
)

func decodeKeys(keys map[string]value) *Snapshot {
	st := &state{image: image{keys: keys}}
	st.decode(&state{}, &config.Dynamic{})
	return st.snapshot
}

func TestPatronisKeysAreRead(t *testing.T) {
	got := decodeKeys(map[string]value{
		keySync:     {data: []byte(`{"leader":"pg-1","quorum":1,"sync_standby":"pg-2, pg-3,*"}`), revision: 4},
		keyStatus:   {data: []byte(`{"optime":83886176}`), revision: 5},
		keyHistory:  {data: []byte(`[[1,83886832,"no recovery target specified","2027-01-02T15:15:04.578103+00:00","pg-2"]]`), revision: 6},
		keyFailsafe: {data: []byte(`{"pg-2":"http://b","pg-1":"http://a"}`), revision: 7},
	}).View.Patroni
	want := cluster.PatroniKeys{
		Led: true, SyncLeader: "pg-1", Standbys: []string{"pg-2", "pg-3"}, Quorum: 1,
		Branch: wal.Branch{Timeline: 2, Begin: 83886832}, Promoted: "pg-2", Failsafe: []string{"pg-1", "pg-2"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if decodeKeys(map[string]value{keyStatus: {data: []byte(`{"optime":1,"pgbaton":true}`), revision: 5}}).View.Patroni.Led {
		t.Error("our own status passes for Patroni's")
	}
}

func TestFormsOfFailoverKey(t *testing.T) {
	at := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for text, want := range map[string]cluster.Handover{
		`{}`:             {},
		``:               {},
		`a:b`:            {Leader: "a", Candidate: "b", Revision: 3},
		`{"member":"b"}`: {Candidate: "b", Revision: 3},
		`{"leader":"a","scheduled_at":"2030-01-01T00:00:00+00:00"}`: {Leader: "a", At: at, Revision: 3},
	} {
		got, err := parseHandover([]byte(text), 3)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v %s", text, err, diff)
		}
	}
}

func TestTakeoversOfFormat1OpenWhole(t *testing.T) {
	got, err := parseTakeovers([]byte(`{"format":1,"failovers":3,"switchovers":2,"latest":[` +
		`{"timeline":6,"from":"a","to":"b","cause":"a switchover was requested","planned":true,"took_ns":150000000}]}`))
	want := cluster.Takeovers{Failovers: 3, Switchovers: 2, Latest: []cluster.Takeover{
		{Timeline: 6, From: "a", To: "b", Cause: "a switchover was requested", Planned: true, Took: 150 * time.Millisecond},
	}}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
	if _, err := parseTakeovers([]byte(`{"format":2}`)); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("a newer format gives %v", err)
	}
}
