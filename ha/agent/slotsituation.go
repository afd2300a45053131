package agent

import (
	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/slots"
)

func slotSituation(s ha.Standing, c *config.PostgreSQL, tags cluster.Tags, canSync bool) slots.Situation {
	view, logical := s.View, c.ClusterWide["wal_level"] == "logical"
	duty := s.SlotDuty(tags, logical, canSync)
	situation := slots.Situation{
		Declared: c.Slots, Ignored: c.IgnoredSlots, Published: s.Published,
		Holds: duty.Holds, HoldsLogical: logical, Syncs: duty.Syncs, Exempt: duty.Exempt,
		Leads: s.Status.Leads(), Paused: view.Settings.Paused, Self: pgstate.SlotName(s.Member.Name),
		Branch: s.Status.History.Find(s.Member.Timeline),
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
	return situation
}

func logicalAmong(declared []config.Slot) (logical []cluster.SlotStatus) {
	for _, slot := range declared {
		if slot.Type == "logical" {
			logical = append(logical, cluster.SlotStatus{Name: slot.Name, Database: slot.Database, Plugin: slot.Plugin})
		}
	}
	return logical
}

// situation is what the keeper needs to know of the cluster, in a snapshot that has a record.
func (p *slotKeeping) situation(snapshot *api.Snapshot) (slots.Situation, error) {
	// The snapshot's own configuration, so that a slot's removal is never seen without a pause that came with it.
	if local, dynamic := p.agent.Local(), snapshot.Stored.Dynamic; local != p.local || dynamic != p.dynamic {
		p.config, p.local, p.dynamic = local.PostgreSQL(dynamic), local, dynamic
	}
	s := standing(snapshot)
	situation := slotSituation(s, &p.config, p.local.Tags, p.agent.server.SyncsSlots())
	situation.Current = p.status.IsCurrent(s)
	originals := s.Originals(logicalAmong(p.config.Slots), situation.Current, p.keeper.Knows)
	if err := p.keeper.Note(originals); err != nil {
		return situation, err
	}
	if leader := s.FollowedLeader(); leader != nil {
		situation.Originals = originals
		situation.Source = &slots.Source{ConnURL: leader.ConnURL, Role: p.config.Rewind, Via: s.FeedbackRoute()}
		if now := (stream{s.Tenure(), s.Status.Postgres.StartedAt.UnixMicro()}); now != p.stream {
			p.stream = now
			p.keeper.Doubt()
		}
	} else if s.Status.Role == cluster.RoleStandbyLeader {
		situation.Originals = originals
	}
	return situation, nil
}
