package ha

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// CheckNameIsDistinct fails for the newer of two members that PostgreSQL cannot
// tell apart. They would share a slot, and if their names differ only in case,
// the acknowledgements of one would count as the other's.
func CheckNameIsDistinct(self cluster.Address, view *cluster.View) error {
	var known []cluster.Address
	if view.Record != nil {
		known = slices.Clone(view.Record.Members)
	}
	for _, member := range view.Members {
		known = append(known, cluster.Address{Name: member.Name, APIURL: member.APIURL})
	}
	slot := pgstate.SlotName(self.Name)
	for _, other := range known {
		// At the same address, it is this member under its former name.
		if other.Name == self.Name || other.APIURL == self.APIURL || pgstate.SlotName(other.Name) != slot {
			continue
		}
		if cmp.Or(seniority(view, other.Name)-seniority(view, self.Name), cmp.Compare(self.Name, other.Name)) > 0 {
			return fmt.Errorf("PostgreSQL cannot tell the name %q from that of the member %q, as it ignores case and gives both the slot %s; "+
				"give this node another name, and stop its PostgreSQL if that is running", self.Name, other.Name, slot)
		}
	}
	return nil
}

// seniority is how well a name is established in the cluster.
func seniority(view *cluster.View, name string) int {
	record := view.Record
	switch _, live := view.Member(name); {
	case record != nil && record.Leader.Name == name:
		return 4
	case record != nil && record.Quorum.Lists(name):
		return 3
	case record != nil && names(record.Members, name):
		return 2
	case live:
		return 1
	}
	return 0
}
