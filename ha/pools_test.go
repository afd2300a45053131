package ha_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/nodestate"
)

// The sample is what released versions have stored. Never edit it.
func TestPausesOfFormat1OpenWhole(t *testing.T) {
	got, err := nodestate.File[[]ha.Pause]("testdata/pools-1.json").Load()
	if err != nil {
		t.Fatal(err)
	}
	want := []ha.Pause{{
		ID:    ha.PauseID{Owner: "a", Run: 1<<64 - 1, Turn: 7},
		Pools: []cluster.Pool{{Address: "10.0.0.5:6432"}, {Address: "[fd00::6]:6432", Database: "shop"}},
		Stuck: true,
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
