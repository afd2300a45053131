package api

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// Logical is the cluster's logical replication, in both directions.
type Logical struct {
	Slots         []Slot                       `json:"slots,omitempty"`
	Subscriptions []cluster.SubscriptionStatus `json:"subscriptions,omitempty"`
}

// A Slot is one logical slot throughout the cluster.
type Slot struct {
	Name     string `json:"name"`
	Database string `json:"database"`
	Plugin   string `json:"plugin"`
	TwoPhase bool   `json:"two_phase"`
	// Members leaves out those that neither have the slot nor need it.
	Members []SlotOnMember `json:"members"`
}

// A SlotOnMember is the original of a slot, or a copy.
type SlotOnMember struct {
	Member string `json:"member"`
	// State is also Unknown, of a member that runs Patroni.
	State         cluster.SlotState `json:"state"`
	Problem       string            `json:"problem,omitempty"`
	Warning       string            `json:"warning,omitempty"`
	ConsumerAhead bool              `json:"consumer_ahead,omitempty"`
	Confirmed     string            `json:"confirmed_flush_lsn,omitempty"`
	RetainedBytes uint64            `json:"retained_bytes"`
}

// On returns the slot as a member has it.
func (s Slot) On(member string) (on SlotOnMember, listed bool) {
	at := slices.IndexFunc(s.Members, func(m SlotOnMember) bool { return m.Member == member })
	if at < 0 {
		return SlotOnMember{}, false
	}
	return s.Members[at], true
}

// DescribeLogical puts the members' reports side by side.
func DescribeLogical(view *cluster.View) (doc Logical) {
	leader, _ := view.Member(view.Leader)
	if leader != nil && leader.Agent != nil {
		doc.Subscriptions = leader.Agent.Subscriptions
	}
	originals := leader.SlotReport()
	slots := map[string]Slot{}
	for _, member := range view.Members {
		for name, status := range slotsOf(&member, view.Leader, originals) {
			slot, known := slots[name]
			if !known {
				model := cmp.Or(originals.Find(name), status)
				slot = Slot{Name: name, Database: model.Database, Plugin: model.Plugin, TwoPhase: model.TwoPhase}
			}
			on := SlotOnMember{
				Member: member.Name, State: status.State, Problem: status.Problem, Warning: status.Warning,
				ConsumerAhead: status.ConsumerAhead, RetainedBytes: status.Retained(member.Location),
			}
			if status.Confirmed != 0 {
				on.Confirmed = status.Confirmed.String()
			}
			slot.Members = append(slot.Members, on)
			slots[name] = slot
		}
	}
	doc.Slots = slices.SortedFunc(maps.Values(slots), func(a, b Slot) int { return cmp.Compare(a.Name, b.Name) })
	return doc
}

// slotsOf returns a member's own slots, and those that it should have. A standby's
// are judged as a switchover would judge them, against the leader's originals.
func slotsOf(member *cluster.Member, leader string, originals *cluster.SlotReport) map[string]cluster.SlotStatus {
	own := member.SlotReport()
	slots := map[string]cluster.SlotStatus{}
	for _, status := range own.List() {
		slots[status.Name] = status
	}
	if member.Name == leader {
		return slots
	}
	mayLead := cluster.ReadTags(member.Tags).FailoverPriority > 0
	for _, risk := range originals.AtRisk(own) {
		status, has := slots[risk.Name]
		if !has && !mayLead {
			continue
		}
		status.State, status.Problem = risk.State, risk.Problem
		if member.Agent == nil {
			status.State, status.Problem = Unknown, "it runs Patroni, which does not report its slots"
		}
		slots[risk.Name] = status
	}
	return slots
}

// slotsAtRisk names the slots that a failover to one of the successors would lose.
func (l Logical) slotsAtRisk(leader string, successors []string) (names []string) {
	for _, slot := range l.Slots {
		original, exists := slot.On(leader)
		unready := func(m SlotOnMember) bool {
			return m.State != cluster.SlotReady && slices.Contains(successors, m.Member)
		}
		if exists && original.State != cluster.SlotLost && slices.ContainsFunc(slot.Members, unready) {
			names = append(names, slot.Name)
		}
	}
	return names
}

// unsafeSubscriptions names each as DATABASE.NAME, since two databases may use one name.
func (l Logical) unsafeSubscriptions() (names []string) {
	for _, s := range l.Subscriptions {
		if !s.Safe {
			names = append(names, s.Database+"."+s.Name)
		}
	}
	return names
}
