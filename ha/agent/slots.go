package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/slots"
	"github.com/pgbaton/pgbaton/internal/wal"
)

const (
	permanentSlotsInterval = time.Second
	// sourceInterval spaces a standby's connections to the primary.
	sourceInterval = 2 * time.Second
	// recopyWait doubles with each restart for the same slot, whose copy evidently does not last.
	recopyWait = 15 * time.Second
	// rejoinPatience is how long a restarted standby keeps the others waiting.
	rejoinPatience = 15 * time.Second
)

// permanentSlots works beside the loop, from its snapshots. Nothing waits for it.
type permanentSlots struct {
	agent  *agent
	keeper *slots.Keeper
	status statusWatch

	// config is what local and dynamic gave.
	config  config.PostgreSQL
	local   *config.Local
	dynamic *config.Dynamic

	stream   stream
	sourceAt time.Time
	restarts map[string]restartTally
}

// A stream is one unbroken run of a standby's feedback, as far as snapshots tell.
type stream struct {
	tenure
	startedAt int64
}

type restartTally struct {
	count int
	at    time.Time
}

func (a *agent) startPermanentSlots() {
	p := &permanentSlots{agent: a, keeper: slots.NewKeeper(a.ctx, a.server), restarts: map[string]restartTally{}}
	go func() {
		for {
			select {
			case <-a.ctx.Done():
				return
			case <-time.After(permanentSlotsInterval):
			}
			s := a.Snapshot()
			// A server that is stopping or changing its role fails whatever was under way.
			if err := p.round(s); err != nil && a.ctx.Err() == nil && undisturbed(s, a.Snapshot()) {
				a.server.WarnSparingly("cannot keep the permanent slots", "error", err)
			}
		}
	}()
}

func undisturbed(before, after *api.Snapshot) bool {
	return before.Status.State == after.Status.State && before.Status.Role == after.Status.Role
}

func (p *permanentSlots) round(s *api.Snapshot) error {
	a := p.agent
	if s.View == nil || s.View.Record == nil || len(s.Stored.Dynamic.JSON) == 0 {
		return nil
	}
	// The snapshot's own configuration, so that a slot's removal is never seen without a pause that came with it.
	if local := a.Local(); local != p.local || s.Stored.Dynamic != p.dynamic {
		p.config, p.local, p.dynamic = local.PostgreSQL(s.Stored.Dynamic), local, s.Stored.Dynamic
	}
	situation := slotSituation(s, &p.config, p.local.Tags)
	situation.Current = p.status.isCurrent(s)
	// A leader's own word, once published, may be of a slot that it has since dropped.
	if a.slotPositions.Load() == nil {
		if err := p.keeper.Note(situation.Declared, situation.Published); err != nil {
			return err
		}
	}
	if !situation.Leads {
		a.slotPositions.Store(nil)
		if !runsAsReplica(s) {
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(a.ctx, slotsTimeout)
	defer cancel()
	outcome, err := p.keeper.Tend(ctx, situation)
	if situation.Leads && outcome.Positions != nil {
		a.slotPositions.Store(&outcome.Positions)
	}
	if situation.Leads {
		return err
	}
	return errors.Join(err, p.consultSource(ctx, s, situation, outcome.Missing))
}

func slotSituation(s *api.Snapshot, c *config.PostgreSQL, tags cluster.Tags) slots.Situation {
	status := &s.Status
	leads := status.Writable && status.Postgres.State == pgstate.Primary ||
		status.Role == cluster.RoleStandbyLeader && status.Postgres.State == pgstate.Standby
	situation := slots.Situation{
		Declared: c.Slots, Ignored: c.IgnoredSlots, Published: s.Stored.Slots,
		Holds:        s.View.Settings.UseSlots && (leads || tags.FailoverPriority > 0),
		HoldsLogical: c.ClusterWide["wal_level"] == "logical",
		Leads:        leads, Paused: s.View.Settings.Paused, Self: pgstate.SlotName(s.Member.Name),
	}
	for _, member := range s.View.Record.Members {
		if s.View.Settings.UseSlots && member.Name != s.Member.Name {
			situation.Members = append(situation.Members, pgstate.SlotName(member.Name))
		}
	}
	return situation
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

// consultSource does the part of a standby's work that needs the primary.
func (p *permanentSlots) consultSource(ctx context.Context, s *api.Snapshot, situation slots.Situation, missing []string) error {
	leader := followedLeader(s)
	if leader == nil {
		p.stream = stream{}
		return nil
	}
	if time.Since(p.sourceAt) < sourceInterval {
		return nil
	}
	p.sourceAt = time.Now()
	if now := (stream{tenureIn(s), s.Status.Postgres.StartedAt.UnixMicro()}); now != p.stream {
		p.stream = now
		p.keeper.Doubt()
	}
	source := slots.Source{ConnURL: leader.ConnURL, Role: p.config.Rewind, Via: feedbackRoute(s)}
	if err := p.keeper.Prove(ctx, source); err != nil {
		return fmt.Errorf("check the copies of logical slots: %w", err)
	}
	missing = slices.DeleteFunc(missing, func(name string) bool {
		tally := p.restarts[name]
		return time.Since(tally.at) < recopyWait<<min(max(tally.count-1, 0), 8)
	})
	if len(missing) == 0 {
		return nil
	}
	err := mayRestartForSlots(s)
	if err == nil {
		maxSlots, _ := strconv.Atoi(p.config.ClusterWide["max_replication_slots"]) // it was checked when read
		err = p.keeper.Copy(p.agent.ctx, slots.Order{
			Slots: missing, Source: source, MaxSlots: maxSlots, Members: situation.Members,
			Restart: func(ctx context.Context, copied []string) error { return p.restart(ctx, s, copied) },
			Rejoin:  func(ctx context.Context) { p.rejoin(ctx, s) },
		})
	}
	if err == nil || errors.Is(err, slots.ErrLater) {
		return nil
	}
	return fmt.Errorf("this standby has no copy of the logical slots %v: %w", missing, err)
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
	switch handover := view.Handover; {
	case view.Record == nil || view.Settings.Paused || followedLeader(s) == nil || slices.ContainsFunc(view.Members, busy),
		handover.Revision != 0 && handover.At.IsZero():
		return slots.ErrLater
	case view.Settings.Strict && view.Record.Quorum.Lists(s.Member.Name) && len(view.Record.Quorum.Voters) <= view.Record.Quorum.Acks:
		return errors.New("a copy takes a restart, and in synchronous_mode_strict commits would wait for this standby; " +
			"add a voter, or turn that mode off until the copy is made")
	}
	return nil
}

func (p *permanentSlots) restart(ctx context.Context, before *api.Snapshot, copied []string) error {
	now := p.agent.Snapshot()
	if tenureIn(now) != tenureIn(before) {
		return slots.ErrLater
	}
	if err := mayRestartForSlots(now); err != nil {
		return err
	}
	for _, name := range copied {
		tally := p.restarts[name]
		if time.Since(tally.at) > 2*time.Hour {
			tally.count = 0
		}
		p.restarts[name] = restartTally{tally.count + 1, time.Now()}
	}
	p.agent.log.Info("restarting this standby to load copies of logical slots", "slots", copied)
	return p.agent.Ask(ctx, ha.Restart{OnlyStandby: true}).Err
}

// rejoin waits until this standby is to commits what it was before its restart.
func (p *permanentSlots) rejoin(ctx context.Context, before *api.Snapshot) {
	ctx, cancel := context.WithTimeout(ctx, rejoinPatience)
	defer cancel()
	was := before.View.Record.Quorum
	_ = postgres.Poll(ctx, func() (bool, error) { // after rejoinPatience the next standby judges for itself
		s := p.agent.Snapshot()
		return s.Status.Writable ||
			followedLeader(s) != nil && s.View.Record != nil && len(s.View.Record.Quorum.Voters) >= len(was.Voters), nil
	})
}
