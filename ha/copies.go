package ha

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// These rules are for a standby's copies of the leader's logical slots. Package slots makes the copies.

// A SlotDuty is what a member does for the permanent and the logical slots.
type SlotDuty struct {
	// Holds says that it keeps the slots, and Syncs that PostgreSQL itself makes the copies.
	Holds, Syncs bool
	// Exempt is why it keeps no copies, if it keeps none.
	Exempt string
}

// SlotDuty takes the member's tags, whether wal_level is logical, and whether its PostgreSQL can synchronise slots.
func (s Standing) SlotDuty(tags cluster.Tags, logical, canSync bool) SlotDuty {
	view := s.View
	duty := SlotDuty{
		Holds: view.Settings.UseSlots && (s.Status.Leads() || tags.FailoverPriority > 0),
		Syncs: canSync && !view.RunsPatroni(view.Leader),
	}
	switch {
	case view.Settings.Remote.On:
		duty.Exempt = "a standby cluster has no logical slots"
	case !duty.Holds:
		duty.Exempt = "this member keeps no copies: it is tagged nofailover, or postgresql.use_slots is off"
	case !logical:
		duty.Exempt = "wal_level is no longer set to logical"
	case duty.Syncs && (tags.ReplicateFrom != "" || tags.NoStream):
		duty.Exempt = "PostgreSQL synchronises slots only to a standby that streams from the primary; remove its replicatefrom or nostream tag"
	}
	return duty
}

// BetweenLeaders reports whether a running standby with copies has no leader to follow.
func (s Standing) BetweenLeaders() bool {
	return s.View != nil && s.RunsAsReplica() && s.Member.SlotReport() != nil && s.FollowedLeader() == nil
}

// Originals returns what another leader has said of its logical slots, or nil.
// Patroni's are the declared ones, and move copies only if its word is current.
func (s Standing) Originals(declared []cluster.SlotStatus, current bool, existed func(string) bool) *cluster.SlotReport {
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
		position := s.Published[slot.Name]
		switch {
		case position != 0:
			slot.State = cluster.SlotReady
		case existed(slot.Name):
			slot.State = cluster.SlotLost
		default:
			continue
		}
		if current {
			slot.Confirmed = position
		}
		report.Slots = append(report.Slots, slot)
	}
	return report
}

// A StatusWatch tells whether /status, which does not name its writer, is the present leader's.
type StatusWatch struct {
	tenure Tenure
	// optime and slots are what it held when the tenure was first seen.
	optime    wal.LSN
	slots     map[string]wal.LSN
	rewritten bool
}

// IsCurrent must see each standing that its answer is used for.
func (w *StatusWatch) IsCurrent(s Standing) bool {
	if now := s.Tenure(); now != w.tenure {
		*w = StatusWatch{tenure: now, optime: s.View.Optime, slots: s.Published}
	}
	w.rewritten = w.rewritten || s.View.Optime != w.optime || !maps.Equal(s.Published, w.slots)
	// What ends before this timeline began is common to both leaders.
	tip := s.Status.History.Tip()
	beforeFork := tip.Timeline == s.Member.Timeline &&
		(tip.Timeline == 1 || !slices.ContainsFunc(slices.Collect(maps.Values(s.Published)), func(at wal.LSN) bool { return at > tip.Begin }))
	return beforeFork || w.rewritten && s.FollowedLeader() != nil
}

// FeedbackRoute returns the slots of this member and of those that it may cascade from, nearest first.
func (s Standing) FeedbackRoute() (route []string) {
	for member, live := s.Member, true; live && len(route) <= len(s.View.Members); {
		route = append(route, pgstate.SlotName(member.Name))
		member, live = s.View.Member(cluster.ReadTags(member.Tags).ReplicateFrom)
	}
	return route
}

// MayRestartForSlots reports whether a standby may restart now. An obstacle is one that waiting will not remove.
func (s Standing) MayRestartForSlots(scope string) (may bool, obstacle error) {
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
	case view.Record == nil || view.Settings.Paused || s.FollowedLeader() == nil || slices.ContainsFunc(view.Members, busy),
		handover.Revision != 0 && handover.At.IsZero():
		return false, nil
	case view.Record.Quorum.Lists(s.Member.Name) && !slices.ContainsFunc(view.Members, couldVote):
		return false, fmt.Errorf("a copy takes a restart, and this is the last voter; add a standby, or run `pgbatonctl restart %s %s`",
			scope, s.Member.Name)
	}
	return true, nil
}

// Rejoined reports whether a restarted standby is to commits what it was under the quorum before.
func (s Standing) Rejoined(before cluster.Quorum) bool {
	return s.Status.Writable || s.FollowedLeader() != nil && s.View.Record != nil && len(s.View.Record.Quorum.Voters) >= len(before.Voters)
}

// A RestartTally spaces out the restarts for one slot, whose copy evidently does not last.
type RestartTally struct {
	count int
	at    time.Time
}

const (
	// recopyWait doubles with each further restart, until there has been none for recopyMemory.
	recopyWait   = 15 * time.Second
	recopyMemory = 2 * time.Hour
)

// Due lets two through at once: a subscription turns two_phase on soon after it has made its slot, which takes a second copy.
func (t RestartTally) Due(now time.Time) bool {
	return t.count < 2 || now.Sub(t.at) >= recopyWait<<min(t.count-2, 8)
}

// Add returns the tally with one more restart.
func (t RestartTally) Add(now time.Time) RestartTally {
	if now.Sub(t.at) > recopyMemory {
		t.count = 0
	}
	return RestartTally{t.count + 1, now}
}
