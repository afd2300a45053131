package agent

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/ha"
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
		p.tell(p.told.Report, p.told.Keeps, false)
		if err == nil {
			p.hurry()
		}
		return err
	}
	return nil
}

func (p *slotKeeping) dueForRestart(name string) bool {
	// A subscription turns two_phase on soon after it has made its slot, which takes a second copy.
	tally := p.restarts[name]
	return tally.count < 2 || time.Since(tally.at) >= recopyWait<<min(tally.count-2, 8)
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
			p.tell(nil, p.told.Keeps, false)
			return restart(ctx, names)
		},
	})
}

func (p *slotKeeping) restart(ctx context.Context, before *api.Snapshot, names []string) error {
	now := p.agent.Snapshot()
	if tenureIn(now) != tenureIn(before) {
		return slots.ErrLater
	}
	if err := mayRestartForSlots(now); err != nil {
		return err
	}
	for _, name := range names {
		tally := p.restarts[name]
		if time.Since(tally.at) > 2*time.Hour {
			tally.count = 0
		}
		p.restarts[name] = restartTally{tally.count + 1, time.Now()}
	}
	p.agent.log.Info("restarting this standby for its copies of logical slots", "slots", names)
	return p.agent.ask(ctx, ha.Restart{OnlyStandby: true}).Err
}

// rejoin waits until this standby is to commits what it was before its restart.
func (p *slotKeeping) rejoin(ctx context.Context, before *api.Snapshot) {
	ctx, cancel := context.WithTimeout(ctx, rejoinPatience)
	defer cancel()
	was := before.View.Record.Quorum
	_ = postgres.Poll(ctx, func() (bool, error) { // after rejoinPatience the next standby judges for itself
		s := p.agent.Snapshot()
		return s.Status.Writable ||
			followedLeader(s) != nil && s.View.Record != nil && len(s.View.Record.Quorum.Voters) >= len(was.Voters), nil
	})
}
