package ha

import (
	"testing"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

func TestNewerOfTwoLikeNamesIsRefused(t *testing.T) {
	at := func(name string) cluster.Address { return cluster.Address{Name: name, APIURL: "http://" + name} }
	view := &cluster.View{
		Record: &cluster.Record{
			Leader:  cluster.Voter{Name: "lead"},
			Quorum:  cluster.Quorum{Voters: []cluster.Voter{{Name: "voter"}}, Acks: 1},
			Members: []cluster.Address{at("Lead"), at("Voter"), at("lead"), at("pg_1"), at("voter")},
		},
		Members: []cluster.Member{{Name: "NEW", APIURL: "http://NEW"}, {Name: "new", APIURL: "http://new"}},
	}
	for self, refused := range map[cluster.Address]bool{
		at("lead"): false, at("Lead"): true,
		at("voter"): false, at("Voter"): true,
		at("pg_1"): false, at("pg-1"): true, at("pg-2"): false,
		at("NEW"): false, at("new"): true,
		{Name: "pg-1", APIURL: "http://pg_1"}: false,
	} {
		if err := CheckNameIsDistinct(self, view); (err != nil) != refused {
			t.Errorf("%v: %v", self, err)
		}
	}
}
