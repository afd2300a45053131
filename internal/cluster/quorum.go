package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Voter is a member together with the data that it holds. A vote belongs to
// the data: a member whose directory was replaced is a different voter.
type Voter struct {
	Name   string `json:"name"`
	DataID string `json:"data_id"`
}

// UnknownData stands for the data of a member that does not tell its identity.
const UnknownData = "unknown"

// A Quorum says that every acknowledged commit is on at least Acks of the
// Voters. The zero Quorum says nothing. Voters are sorted by name and immutable.
type Quorum struct {
	Voters []Voter `json:"voters,omitempty"`
	Acks   int     `json:"acks"`
}

// Blocked is the quorum that no standby can satisfy: commits wait.
var Blocked = Quorum{Acks: 1}

// NewQuorum sorts voters and makes a quorum of them.
func NewQuorum(voters []Voter, acks int) Quorum {
	if acks <= 0 {
		return Quorum{}
	}
	slices.SortFunc(voters, func(a, b Voter) int { return cmp.Compare(a.Name, b.Name) })
	return Quorum{Voters: slices.Compact(voters), Acks: acks}
}

// Electors is the size of an election quorum: the fewest voters that are sure
// to include one with every acknowledged commit.
func (q Quorum) Electors() int { return len(q.Voters) - q.Acks + 1 }

// Has reports whether voter is one of q's.
func (q Quorum) Has(voter Voter) bool { return slices.Contains(q.Voters, voter) }

// Lists reports whether one of q's voters has the name, whatever its data.
func (q Quorum) Lists(name string) bool {
	return slices.ContainsFunc(q.Voters, func(v Voter) bool { return v.Name == name })
}

// Equal reports whether two quorums say the same.
func (q Quorum) Equal(other Quorum) bool {
	return q.Acks == other.Acks && slices.Equal(q.Voters, other.Voters)
}

// Implies reports whether a commit that satisfies q also satisfies other.
func (q Quorum) Implies(other Quorum) bool {
	acks := q.Acks
	for _, voter := range q.Voters {
		if !other.Has(voter) {
			acks--
		}
	}
	return max(acks, 0) >= other.Acks
}

// Or returns a quorum that both q and other imply.
func (q Quorum) Or(other Quorum) Quorum {
	return NewQuorum(slices.Concat(q.Voters, other.Voters), min(q.Acks, other.Acks))
}

// Names returns the voters' names.
func (q Quorum) Names() []string {
	names := make([]string, len(q.Voters))
	for i, voter := range q.Voters {
		names[i] = voter.Name
	}
	return names
}

// Placeholder is a standby name that no member has.
const Placeholder = "__pgbaton_no_standby__"

// StandbyList returns the synchronous_standby_names that enforces q.
func (q Quorum) StandbyList(mode SyncMode) string {
	if q.Acks == 0 {
		return ""
	}
	if len(q.Voters) == 0 {
		return Placeholder
	}
	names := q.Names()
	for i, name := range names {
		names[i] = `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
	}
	method := "ANY "
	if mode == SyncOn && q.Acks == len(q.Voters) {
		method = "" // the same rule, but pg_stat_replication then says "sync"
	}
	return fmt.Sprintf("%s%d (%s)", method, q.Acks, strings.Join(names, ","))
}

func (q Quorum) String() string {
	if len(q.Voters) == 0 {
		return "no standby"
	}
	return fmt.Sprintf("%d of %s", q.Acks, strings.Join(q.Names(), ", "))
}
