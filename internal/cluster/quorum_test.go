package cluster

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"
)

// A set of these is a bit mask. The last has a's name and other data.
var universe = []Voter{{"a", "1"}, {"b", "1"}, {"c", "1"}, {"d", "1"}, {"e", "1"}, {"a", "2"}}

const sets = 1 << 6

func randomQuorum(r *rand.Rand) Quorum {
	var voters []Voter
	for _, i := range r.Perm(len(universe))[:r.IntN(len(universe)+1)] {
		if !(Quorum{Voters: voters}).Lists(universe[i].Name) {
			voters = append(voters, universe[i])
		}
	}
	return NewQuorum(voters, r.IntN(len(voters)+1))
}

func maskOf(q Quorum) (mask uint) {
	for _, voter := range q.Voters {
		mask |= 1 << slices.Index(universe, voter)
	}
	return mask
}

func satisfies(holders uint, q Quorum) bool { return bits.OnesCount(holders&maskOf(q)) >= q.Acks }

func impliesByTrial(q, other Quorum) bool {
	for holders := range uint(sets) {
		if satisfies(holders, q) && !satisfies(holders, other) {
			return false
		}
	}
	return true
}

// alwaysOverlap reports whether any n voters include a holder of every commit.
func alwaysOverlap(q Quorum, n int) bool {
	for electors := range uint(sets) {
		if electors&^maskOf(q) == 0 && bits.OnesCount(electors) == n && satisfies(^electors, q) {
			return false
		}
	}
	return true
}

func TestQuorumsAgreeWithBruteForce(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		q, other := randomQuorum(r), randomQuorum(r)
		if got := q.Implies(other); got != impliesByTrial(q, other) {
			t.Fatalf("%#v implies %#v: got %v", q, other, got)
		}
		if or := q.Or(other); !impliesByTrial(q, or) || !impliesByTrial(other, or) || or.Acks != min(q.Acks, other.Acks) {
			t.Fatalf("%#v or %#v: got %#v", q, other, or)
		}
		if n := q.Electors(); q.Acks > 0 && (!alwaysOverlap(q, n) || alwaysOverlap(q, n-1)) {
			t.Fatalf("%#v: %d is not the least election quorum", q, n)
		}
	}
}

func TestStandbyList(t *testing.T) {
	two := []Voter{{Name: "pg-1"}, {Name: "any"}}
	for _, c := range []struct {
		quorum Quorum
		mode   SyncMode
		want   string
	}{
		{Quorum{}, SyncQuorum, ""},
		{Blocked, SyncQuorum, Placeholder},
		{NewQuorum(two, 2), SyncQuorum, `ANY 2 ("any","pg-1")`},
		{NewQuorum(two, 2), SyncOn, `2 ("any","pg-1")`},
		{NewQuorum(two, 1), SyncOn, `ANY 1 ("any","pg-1")`},
		{NewQuorum([]Voter{{Name: `a") "b`}}, 1), SyncQuorum, `ANY 1 ("a"") ""b")`},
	} {
		if got := c.quorum.StandbyList(c.mode); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestInconsistentRecordsAreRefused(t *testing.T) {
	for name, spoil := range map[string]func(*Record){
		"no leader":     func(r *Record) { r.Leader.Name = "" },
		"too many acks": func(r *Record) { r.Quorum.Acks = 3 },
		"negative acks": func(r *Record) { r.Quorum.Acks = -1 },
		"negative hold": func(r *Record) { r.Hold = -1 },
		"unknown mode":  func(r *Record) { r.Mode = "all" },
		"a name twice":  func(r *Record) { r.Quorum.Voters[1].Name = "b" },
	} {
		r := Record{Leader: Voter{Name: "a"}, Mode: SyncOn, Quorum: NewQuorum([]Voter{{"b", "1"}, {"c", "2"}}, 2)}
		if err := r.Check(); err != nil {
			t.Fatal(err)
		}
		if spoil(&r); r.Check() == nil {
			t.Errorf("accepted a record with %s", name)
		}
	}
}
