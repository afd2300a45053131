package agent

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/slots"
	"github.com/pgbaton/pgbaton/internal/wal"
)

const (
	slotsInterval = time.Second
	// rejoinPatience is how long a restarted standby keeps the others waiting.
	rejoinPatience = 15 * time.Second
)

// slotKeeping sees to the permanent and the logical slots beside the loop, from its snapshots.
type slotKeeping struct {
	agent   *agent
	keeper  *slots.Keeper
	wake    chan struct{}
	errands chan func()
	// interrupt ends the work of a round whose leader has gone.
	interrupt atomic.Pointer[context.CancelFunc]
	// awaitsRestart says that some copy does.
	awaitsRestart atomic.Bool

	// The rest belongs to its goroutine. config is what local and dynamic gave.
	config  config.PostgreSQL
	local   *config.Local
	dynamic *config.Dynamic

	status   ha.StatusWatch
	stream   stream
	told     ha.LogicalSeen
	restarts map[string]ha.RestartTally
	// wanted are the slots that have waited for a restart since wantedAt.
	wanted   []string
	wantedAt time.Time
}

// A stream is one unbroken run of a standby's feedback, as far as snapshots tell.
type stream struct {
	ha.Tenure
	startedAt int64
}

// slotNews is what makes a round due at once.
type slotNews struct {
	leader            string
	timeline          wal.Timeline
	state             cluster.State
	writable, follows bool
	originals         uint64
}

func (a *agent) startSlotKeeping() {
	p := &slotKeeping{
		agent: a, keeper: slots.NewKeeper(a.ctx, a.server), restarts: map[string]ha.RestartTally{},
		wake: make(chan struct{}, 1), errands: make(chan func()),
	}
	// The feedback that protects the copies must not lapse when the agent restarts.
	p.tell(ha.LogicalSeen{Keeps: p.keeper.Keeps() && a.Local().Tags.FailoverPriority > 0})
	a.slotKeeping.Store(p)
	var (
		last   slotNews
		shapes shapeMemo
	)
	a.watchers = append(a.watchers, func(s *api.Snapshot) {
		if s.View == nil {
			return
		}
		leader, _ := s.View.Member(s.View.Leader)
		news := slotNews{s.View.Leader, s.Member.Timeline, s.Status.State, s.Status.Writable, standing(s).FollowedLeader() != nil, shapes.of(leader.SlotReport())}
		if interrupt := p.interrupt.Load(); interrupt != nil && (news.leader != last.leader || last.writable && !news.writable) {
			(*interrupt)()
		}
		if news != last && !standing(s).BetweenLeaders() {
			p.hurry()
		}
		last = news
	})
	go p.run(a.every(slotsInterval))
}

func (p *slotKeeping) hurry() { nudge(p.wake) }

func (p *slotKeeping) run(due <-chan struct{}) {
	a := p.agent
	var lastRound, restUntil time.Time
	for {
		select {
		case <-a.ctx.Done():
			return
		case errand := <-p.errands:
			errand()
			continue
		case <-p.wake:
		case <-due:
			if time.Now().Before(restUntil) {
				continue
			}
		}
		// An election goes by the last report, and needs the CPU and the disk.
		if time.Since(lastRound) < slotsTimeout && standing(a.Snapshot()).BetweenLeaders() {
			continue
		}
		lastRound = time.Now()
		ctx, cancel := context.WithCancel(a.ctx)
		p.interrupt.Store(&cancel)
		s := a.Snapshot()
		// A server that is stopping or changing its role fails whatever was under way.
		if err := p.round(ctx, s); err != nil && ctx.Err() == nil && !postgres.Down(err) && undisturbed(s, a.Snapshot()) {
			a.server.WarnSparingly("cannot keep the slots", "error", err)
		}
		cancel()
		// Advancing many busy slots must leave the CPU to replay.
		restUntil = time.Now().Add(min(2*time.Since(lastRound), slotsTimeout))
	}
}

func undisturbed(before, after *api.Snapshot) bool {
	return before.Status.State == after.Status.State && before.Status.Role == after.Status.Role
}

func (p *slotKeeping) round(ctx context.Context, s *api.Snapshot) error {
	outcome, err := p.survey(ctx, s)
	changed, mendErr := p.keeper.Mend(ctx, outcome)
	if changed {
		p.hurry()
	}
	return errors.Join(err, mendErr, p.copyUnasked(ctx, s, outcome))
}

// survey looks at the slots and tells the rules and the other members.
func (p *slotKeeping) survey(ctx context.Context, s *api.Snapshot) (slots.Outcome, error) {
	a := p.agent
	if s.View == nil || s.View.Record == nil || len(s.Stored.Dynamic.JSON) == 0 {
		return slots.Outcome{}, nil
	}
	situation, err := p.situation(s)
	if err != nil {
		return slots.Outcome{}, err
	}
	keeps := func() bool { return p.keeper.Keeps() && situation.Exempt == "" }
	mayCopy := keeps() && !situation.Syncs && !situation.Leads
	if !situation.Leads {
		a.slotPositions.Store(nil)
	}
	switch {
	case situation.Leads || standing(s).RunsAsReplica():
	case s.Status.Role == cluster.RolePromoted || s.Status.State == cluster.StateRunning:
		return slots.Outcome{}, nil
	default:
		p.tell(ha.LogicalSeen{Keeps: keeps(), Copying: mayCopy, SyncsFrom: p.told.SyncsFrom})
		return slots.Outcome{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, slotsTimeout)
	defer cancel()
	outcome, err := p.keeper.Tend(ctx, situation)
	if outcome.Report == nil {
		return outcome, err
	}
	if situation.Leads {
		a.slotPositions.Store(&outcome.Positions)
	}
	p.awaitsRestart.Store(len(outcome.NeedRestart()) > 0)
	unheard := situation.Originals == nil // a moment without the leader's word changes nothing
	seen := ha.LogicalSeen{Report: outcome.Report, Keeps: keeps(), Copying: p.told.Copying && mayCopy && (unheard || p.awaitsRestart.Load())}
	if outcome.MaySync || unheard && p.told.SyncsFrom == s.View.Leader {
		seen.SyncsFrom = s.View.Leader
	}
	p.tell(seen)
	return outcome, err
}

func (p *slotKeeping) tell(seen ha.LogicalSeen) {
	if report := seen.Report; report != nil && !report.Originals && len(report.Slots) == 0 {
		seen.Report = nil
	}
	if !reflect.DeepEqual(seen, p.told) {
		p.told = seen
		p.agent.post(seen)
	}
}

// errand runs work between two rounds. It gives up if one takes longer than patience.
func (p *slotKeeping) errand(ctx context.Context, patience time.Duration, work func()) {
	done := make(chan struct{})
	select {
	case p.errands <- func() { defer close(done); work() }:
		<-done
	case <-time.After(patience):
	case <-ctx.Done():
	}
}

// lookNow has the rules know of a slot that was made a moment ago.
func (p *slotKeeping) lookNow(ctx context.Context) {
	if p == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	p.errand(ctx, callTimeout, func() {
		if outcome, _ := p.survey(ctx, p.agent.Snapshot()); len(outcome.Report.List()) > 0 { // the next round reports a failure
			p.hurry()
		}
	})
}
