package cli

import (
	"slices"
	"testing"

	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

func TestAnUpgradeKeepsWhatAnOperatorSet(t *testing.T) {
	const stored = `{"ttl":60,"pause":true,"standby_cluster":{"host":"a"},"slots":{"cdc":{}},"postgresql":{"parameters":{"jit":"off"}}}`
	for settings, want := range map[string]string{
		`{"postgresql":{}}`: `{"pause":true,"postgresql":{},"slots":{"cdc":{}},"standby_cluster":{"host":"a"}}`,
		`{"slots":{}}`:      `{"pause":true,"slots":{},"standby_cluster":{"host":"a"}}`,
	} {
		if got, err := keepOperatorsKeys([]byte(stored), []byte(settings)); err != nil || string(got) != want {
			t.Errorf("%s: got %s, %v; want %s", settings, got, err, want)
		}
	}
}

func TestAReleaseRemovesOnlyItsOwnMembers(t *testing.T) {
	view := &cluster.View{
		Members: []cluster.Member{{Name: "db-0"}, {Name: "db-1"}, {Name: "db-remote"}},
		Record:  &cluster.Record{Members: []cluster.Address{{Name: "db-0"}, {Name: "db-1"}, {Name: "db-2"}, {Name: "vm-3"}}},
	}
	r := release{session: &session{scope: "db", Snapshot: &dcs.Snapshot{View: view}}, members: []string{"db-0"}}
	if got := r.removed(); !slices.Equal(got, []string{"db-1", "db-2"}) {
		t.Errorf("removed %v", got)
	}
}
