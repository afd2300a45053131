package agent

import (
	"fmt"
	"maps"
	"slices"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/slots"
	"github.com/pgbaton/pgbaton/internal/wal"
)

func slotSituation(s *api.Snapshot, c *config.PostgreSQL, tags cluster.Tags, canSync bool) slots.Situation {
	status, view := &s.Status, s.View
	leads := status.Writable && status.Postgres.State == pgstate.Primary ||
		status.Role == cluster.RoleStandbyLeader && status.Postgres.State == pgstate.Standby
	situation := slots.Situation{
		Declared: c.Slots, Ignored: c.IgnoredSlots, Published: s.Stored.Slots,
		Holds:        view.Settings.UseSlots && (leads || tags.FailoverPriority > 0),
		HoldsLogical: c.ClusterWide["wal_level"] == "logical",
		Leads:        leads, Paused: view.Settings.Paused, Self: pgstate.SlotName(s.Member.Name),
		Branch: status.History.Find(s.Member.Timeline), Syncs: canSync && !view.RunsPatroni(view.Leader),
	}
	// A standby's history is that of its last inspection, and may lack the timeline.
	situation.Branch.Timeline = s.Member.Timeline
	for _, member := range view.Record.Members {
		if view.Settings.UseSlots && member.Name != s.Member.Name {
			situation.Members = append(situation.Members, pgstate.SlotName(member.Name))
		}
	}
	for i := range view.Members {
		if report := view.Members[i].SlotReport(); report != nil && view.Members[i].Name != s.Member.Name {
			situation.Copies = append(situation.Copies, report)
		}
	}
	switch {
	case view.Settings.Remote.On:
		situation.Exempt = "a standby cluster has no logical slots"
	case !situation.Holds:
		situation.Exempt = "this member keeps no copies: it is tagged nofailover, or postgresql.use_slots is off"
	case !situation.HoldsLogical:
		situation.Exempt = "wal_level is no longer set to logical"
	case situation.Syncs && (tags.ReplicateFrom != "" || tags.NoStream):
		situation.Exempt = "PostgreSQL synchronises slots only to a standby that streams from the primary; remove its replicatefrom or nostream tag"
	}
	return situation
}

// originalsIn returns what another leader has said of its logical slots, or nil.
// Patroni's are the declared ones, and move copies only if its word is current.
func originalsIn(s *api.Snapshot, declared []config.Slot, current bool, existed func(string) bool) *cluster.SlotReport {
	leader, live := s.View.Member(s.View.Leader)
	switch report := leader.SlotReport(); {
	case s.View.Settings.Remote.On && s.View.Record.Kind == cluster.StandbyCluster:
		return &cluster.SlotReport{}
	case !live || leader.Name == s.Member.Name:
		return nil
	case report != nil && report.Originals && report.Timeline == leader.Timeline:
		return report
	case leader.Agent != nil:
		return nil
	}
	report := &cluster.SlotReport{Timeline: leader.Timeline}
	for _, slot := range declared {
		if position := s.Stored.Slots[slot.Name]; slot.Type == "logical" && (position != 0 || existed(slot.Name)) {
			status := cluster.SlotStatus{Name: slot.Name, Database: slot.Database, Plugin: slot.Plugin, State: cluster.SlotLost}
			if position != 0 {
				status.State = cluster.SlotReady
			}
			if current {
				status.Confirmed = position
			}
			report.Slots = append(report.Slots, status)
		}
	}
	return report
}

func runsAsReplica(s *api.Snapshot) bool {
	return s.Status.Role == cluster.RoleReplica && s.Status.State == cluster.StateRunning && s.Status.Postgres.State == pgstate.Standby
}

// followedLeader returns the leader if this node is a standby that has caught on to its timeline.
func followedLeader(s *api.Snapshot) *cluster.Member {
	leader, live := s.View.Member(s.View.Leader)
	if !live || !runsAsReplica(s) || leader.Name == s.Member.Name || leader.Timeline != s.Member.Timeline ||
		leader.State != cluster.StateRunning || s.Member.ReplicationState == "" {
		return nil
	}
	return leader
}

// A tenure is one leader's time on one timeline.
type tenure struct {
	leader   string
	timeline wal.Timeline
}

func tenureIn(s *api.Snapshot) tenure { return tenure{s.View.Leader, s.Member.Timeline} }

// A statusWatch tells whether /status, which does not name its writer, is the present leader's.
type statusWatch struct {
	tenure tenure
	// optime and slots are what it held when the tenure was first seen.
	optime    wal.LSN
	slots     map[string]wal.LSN
	rewritten bool
}

func (w *statusWatch) isCurrent(s *api.Snapshot) bool {
	if now := tenureIn(s); now != w.tenure {
		*w = statusWatch{tenure: now, optime: s.View.Optime, slots: s.Stored.Slots}
	}
	w.rewritten = w.rewritten || s.View.Optime != w.optime || !maps.Equal(s.Stored.Slots, w.slots)
	// What ends before this timeline began is common to both leaders.
	tip := s.Status.History.Tip()
	beforeFork := tip.Timeline == s.Member.Timeline &&
		(tip.Timeline == 1 || !slices.ContainsFunc(slices.Collect(maps.Values(s.Stored.Slots)), func(at wal.LSN) bool { return at > tip.Begin }))
	return beforeFork || w.rewritten && followedLeader(s) != nil
}

// feedbackRoute returns the slots of this member and of those that it may cascade from, nearest first.
func feedbackRoute(s *api.Snapshot) (route []string) {
	for member, live := &s.Member, true; live && len(route) <= len(s.View.Members); {
		route = append(route, pgstate.SlotName(member.Name))
		member, live = s.View.Member(cluster.ReadTags(member.Tags).ReplicateFrom)
	}
	return route
}

// mayRestartForSlots says why a standby must not restart now, if it must not.
func mayRestartForSlots(s *api.Snapshot) error {
	view := s.View
	busy := func(m cluster.Member) bool { return m.Name != s.Member.Name && m.State == cluster.StateRestarting }
	couldVote := func(m cluster.Member) bool {
		// A spare takes the place of a voter that leaves, once it is level and has no restart of its own ahead.
		tags := cluster.ReadTags(m.Tags)
		spare := view.Record.Mode == cluster.SyncOn && tags.SyncPriority > 0 && tags.ReplicateFrom == "" &&
			m.SlotReport().Ready() > s.Member.SlotReport().Ready() && m.Agent.Lag != nil && m.Agent.Lag.Seconds < 1
		return m.Name != s.Member.Name && m.Name != view.Leader && m.State == cluster.StateRunning &&
			(m.ReplicationState == "streaming" || m.Agent == nil) &&
			(view.Record.Quorum.Lists(m.Name) || spare)
	}
	switch handover := view.Handover; {
	case view.Record == nil || view.Settings.Paused || followedLeader(s) == nil || slices.ContainsFunc(view.Members, busy),
		handover.Revision != 0 && handover.At.IsZero():
		return slots.ErrLater
	case view.Record.Quorum.Lists(s.Member.Name) && !slices.ContainsFunc(view.Members, couldVote):
		return fmt.Errorf("a copy takes a restart, and this is the last voter; add a standby, or run `pgbatonctl restart %s %s`",
			s.Scope, s.Member.Name)
	}
	return nil
}
