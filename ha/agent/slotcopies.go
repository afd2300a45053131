package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/slots"
)

// copyUnasked restarts this standby for the copies that need it, if it may.
func (p *slotKeeping) copyUnasked(ctx context.Context, s *api.Snapshot, outcome slots.Outcome) error {
	wanted := outcome.NeedRestart()
	if !slices.Equal(wanted, p.wanted) {
		p.wanted, p.wantedAt = wanted, time.Now()
	}
	// Slots tend to come several at a time, and one restart does for all.
	if len(wanted) == 0 || !p.told.Copying && time.Since(p.wantedAt) < slotsInterval {
		return nil
	}
	err := mayRestartForSlots(s)
	switch {
	case err != nil && !errors.Is(err, slots.ErrLater):
		p.keeper.Blame(outcome, err)
	case err == nil && slices.ContainsFunc(wanted, p.dueForRestart):
		err = p.copy(ctx, s, outcome, func(ctx context.Context, names []string) error { return p.restart(ctx, s, names) })
		if errors.Is(err, slots.ErrLater) {
			return nil
		}
		p.stopCopying(p.told.Report)
		if err == nil {
			p.hurry()
		}
		return err
	}
	return nil
}

func (p *slotKeeping) dueForRestart(name string) bool { return p.restarts[name].Due(time.Now()) }

func mayRestartForSlots(s *api.Snapshot) error {
	if may, obstacle := standing(s).MayRestartForSlots(s.Scope); !may {
		return cmp.Or(obstacle, slots.ErrLater)
	}
	return nil
}

// stopCopying lets the standby become a voter.
func (p *slotKeeping) stopCopying(report *cluster.SlotReport) {
	p.tell(ha.LogicalSeen{Report: report, Keeps: p.told.Keeps, SyncsFrom: p.told.SyncsFrom})
}

// copyDuring has a restart that an operator asked for bring the copies that wait for one.
func (p *slotKeeping) copyDuring(ctx context.Context, restart func() ha.Answer) ha.Answer {
	restart = sync.OnceValue(restart)
	if p != nil && p.awaitsRestart.Load() {
		p.errand(ctx, slotsTimeout, func() {
			s := p.agent.Snapshot()
			if outcome, _ := p.survey(ctx, s); len(outcome.NeedRestart()) > 0 {
				// The slots' report says why a copy failed, and the restart is due either way.
				_ = p.copy(ctx, s, outcome, func(context.Context, []string) error { return restart().Err })
			}
			p.hurry()
		})
	}
	return restart()
}

func (p *slotKeeping) copy(ctx context.Context, s *api.Snapshot, outcome slots.Outcome, restart func(context.Context, []string) error) error {
	maxSlots, _ := strconv.Atoi(p.config.ClusterWide["max_replication_slots"]) // it was checked when read
	return p.keeper.Copy(ctx, outcome, slots.Order{
		MaxSlots: maxSlots, Rejoin: func(ctx context.Context) { p.rejoin(ctx, s) },
		Restart: func(ctx context.Context, names []string) error {
			p.stopCopying(nil)
			return restart(ctx, names)
		},
	})
}

func (p *slotKeeping) restart(ctx context.Context, before *api.Snapshot, names []string) error {
	now := p.agent.Snapshot()
	if standing(now).Tenure() != standing(before).Tenure() {
		return slots.ErrLater
	}
	if err := mayRestartForSlots(now); err != nil {
		return err
	}
	for _, name := range names {
		p.restarts[name] = p.restarts[name].Add(time.Now())
	}
	p.agent.log.Info("restarting this standby for its copies of logical slots", "slots", names)
	return p.agent.ask(ctx, ha.Restart{OnlyStandby: true}).Err
}

func (p *slotKeeping) rejoin(ctx context.Context, before *api.Snapshot) {
	ctx, cancel := context.WithTimeout(ctx, rejoinPatience)
	defer cancel()
	_ = postgres.Poll(ctx, func() (bool, error) { // after rejoinPatience the next standby judges for itself
		return standing(p.agent.Snapshot()).Rejoined(before.View.Record.Quorum), nil
	})
}
