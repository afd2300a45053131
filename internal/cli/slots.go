package cli

import (
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

func (a *app) slotsCommand() *cobra.Command {
	return a.reportCommand("slots", "Show whether each logical slot and subscription would come through a failover", (*session).slots)
}

func (s *session) slots(f format) error {
	if len(s.View.Members) == 0 {
		return s.noMembers()
	}
	switch leader, live := s.View.Member(s.View.Leader); {
	case !live:
		s.warn("the cluster has no leader, so only the standbys' copies are shown; see `pgbatonctl explain`")
	case leader.Agent == nil:
		s.warn("the leader runs Patroni, which does not report its slots or subscriptions")
	}
	logical := api.DescribeLogical(s.View)
	switch f {
	case "pretty":
		s.showLogical(logical)
		return nil
	case "tsv":
		return s.show(logicalTable(s.scope, s.View.Leader, logical), f)
	}
	// A script can loop over both lists, even if they are empty.
	return s.showDocument(map[string]any{
		"slots": append([]api.Slot{}, logical.Slots...), "subscriptions": append([]cluster.SubscriptionStatus{}, logical.Subscriptions...),
	}, f)
}

func (s *session) showLogical(logical api.Logical) {
	if len(logical.Slots)+len(logical.Subscriptions) == 0 {
		s.say("No logical slot or subscription is reported in cluster %s", s.scope)
	}
	if len(logical.Slots) > 0 {
		s.print(slotTable(s.View, logical.Slots).pretty())
	}
	if len(logical.Subscriptions) > 0 {
		t := table{title: " Subscriptions ", columns: []column{{name: "Subscription"}, {name: "Database"}, {name: "State"}}}
		for _, subscription := range logical.Subscriptions {
			t.rows = append(t.rows, []any{subscription.Name, subscription.Database, safety(subscription)})
		}
		t.footers = subscriptionRemarks(logical.Subscriptions).lines()
		s.print(t.pretty())
	}
}

// slotTable has a row for each slot, and a column for each member.
func slotTable(view *cluster.View, slots []api.Slot) table {
	t := table{title: " Logical slots, and the WAL that they retain ",
		columns: []column{{name: "Slot"}, {name: "Database"}, {name: "Plugin"}, {name: "Two-phase"}}}
	members := names(leaderFirst(view, allMembers(view)))
	for _, member := range members {
		heading := member
		if member == view.Leader {
			heading += " (leader)"
		}
		t.columns = append(t.columns, column{name: heading})
		for _, line := range slotRemarks(slots, member).lines() {
			t.footers = append(t.footers, member+": "+line)
		}
	}
	for _, slot := range slots {
		row := []any{slot.Name, slot.Database, slot.Plugin, cellIf(slot.TwoPhase, "yes")}
		for _, member := range members {
			on, _ := slot.On(member)
			cell := string(on.State)
			if on.Confirmed != "" {
				cell += ", " + humanize.IBytes(on.RetainedBytes)
			}
			if on.ConsumerAhead {
				cell += ", consumer ahead"
			}
			row = append(row, cell)
		}
		t.rows = append(t.rows, row)
	}
	return t
}

// logicalTable has a row for each slot on each member, and one for each subscription.
func logicalTable(scope, leader string, logical api.Logical) table {
	t := table{columns: columnsNamed("Cluster,Kind,Name,Database,Member,State,Plugin,Two-phase,Confirmed LSN,Retained bytes,Consumer ahead,Problem,Warning")}
	for _, slot := range logical.Slots {
		for _, on := range slot.Members {
			t.rows = append(t.rows, []any{scope, "slot", slot.Name, slot.Database, on.Member, on.State,
				slot.Plugin, slot.TwoPhase, on.Confirmed, on.RetainedBytes, on.ConsumerAhead, on.Problem, on.Warning})
		}
	}
	for _, s := range logical.Subscriptions {
		t.rows = append(t.rows, []any{scope, "subscription", s.Name, s.Database, leader, safety(s), "", "", "", "", "", s.Problem, ""})
	}
	return t
}

func safety(subscription cluster.SubscriptionStatus) string {
	if subscription.Safe {
		return "safe"
	}
	return "unsafe"
}

// summariseLogical is for explain: a few lines for each member, however many slots there are.
func (s *session) summariseLogical(logical api.Logical) {
	details := func(r remarks) {
		lines := r.lines()
		for _, line := range lines[:min(len(lines), fewItems)] {
			s.say("    %s", line)
		}
		if len(lines) > fewItems {
			s.say("    and more; see `pgbatonctl slots`")
		}
	}
	if len(logical.Slots)+len(logical.Subscriptions) > 0 {
		s.print("\n")
	}
	for _, member := range names(allMembers(s.View)) {
		var listed, ready int
		var retained uint64
		for _, slot := range logical.Slots {
			if on, has := slot.On(member); has {
				listed, retained = listed+1, max(retained, on.RetainedBytes)
				if on.State == cluster.SlotReady {
					ready++
				}
			}
		}
		if listed > 0 {
			s.say("Logical slots on %s: %d of %d ready, retaining %s of WAL", member, ready, listed, humanize.IBytes(retained))
			details(slotRemarks(logical.Slots, member))
		}
	}
	if all := logical.Subscriptions; len(all) > 0 {
		safe := slices.DeleteFunc(slices.Clone(all), func(s cluster.SubscriptionStatus) bool { return !s.Safe })
		s.say("Subscriptions: %d of %d safe", len(safe), len(all))
		details(subscriptionRemarks(all))
	}
}
