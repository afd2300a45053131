package agent

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A publisher writes what is only for others to read: the member key, /status,
// /history, the secret and the copy of /config on disk. No decision waits for
// it, and it writes nothing while nothing changes.
type publisher struct {
	agent *agent
	wake  chan struct{}
	tick  <-chan struct{}

	lease       atomic.Int64
	lacksSecret atomic.Bool
	dynamic     atomic.Pointer[config.Dynamic]

	// These belong to the loop.
	noticed      news
	noticedSlots shapeMemo

	mu           sync.Mutex
	member       cluster.Member
	memberNews   news
	memberSlots  shapeMemo
	memberAt     time.Time
	status       dcs.Status
	takeover     *cluster.Takeover
	statusAt     time.Time
	branch       wal.Branch
	savedDynamic *config.Dynamic
}

// news is what is published at once; positions wait for loop_wait.
type news struct {
	state        cluster.State
	role         cluster.Role
	replication  string
	timeline     wal.Timeline
	checkpointed bool
	paused       bool
	doing        string
	unconfirmed  bool
	lagKnown     bool
	lease        int64
	listed       bool
	lacksSecret  bool
	dynamic      *config.Dynamic
	local        *config.Local
	scheduled    *cluster.ScheduledRestart
	pending      int
	leaving      bool
	dataID       string
	outlook      cluster.Outlook
	slots        uint64
	// subscriptions stands for an immutable list.
	subscriptions *cluster.SubscriptionStatus
}

const (
	// settleTime keeps steps in quick succession from each costing a write.
	settleTime       = 50 * time.Millisecond
	progressInterval = time.Second
)

func newPublisher(a *agent) *publisher {
	return &publisher{agent: a, wake: make(chan struct{}, 1), tick: a.every(progressInterval)}
}

func (p *publisher) newsIn(snapshot *api.Snapshot, shapes *shapeMemo) news {
	member := &snapshot.Member
	n := news{
		state: member.State, role: member.Role, replication: member.ReplicationState, timeline: member.Timeline,
		checkpointed: member.Checkpointed == nil, paused: member.Paused, doing: member.Agent.Doing, lagKnown: member.Agent.Lag != nil,
		lease: p.lease.Load(), lacksSecret: p.lacksSecret.Load(), dynamic: p.dynamic.Load(), local: p.agent.Local(),
		scheduled: member.ScheduledRestart, pending: len(member.PendingChanges), leaving: snapshot.Status.Leaving, dataID: member.Agent.DataID,
		unconfirmed: member.Agent.Unconfirmed,
	}
	if n.slots = shapes.of(member.Agent.Slots); len(member.Agent.Subscriptions) > 0 {
		n.subscriptions = &member.Agent.Subscriptions[0]
	}
	if member.Agent.Outlook != nil {
		n.outlook = *member.Agent.Outlook
	}
	if snapshot.View != nil {
		listed, live := snapshot.View.Member(member.Name)
		n.listed = live && listed.Agent != nil
	}
	return n
}

// notice runs in the loop, after each snapshot.
func (p *publisher) notice() {
	s := p.agent.Snapshot()
	if s.Status.Hushed {
		p.noticed = news{} // what is still unpublished is news again afterwards
	} else if now := p.newsIn(s, &p.noticedSlots); now != p.noticed {
		p.noticed = now
		nudge(p.wake)
	}
}

func (p *publisher) run() {
	for {
		select {
		case <-p.agent.ctx.Done():
			return
		case <-p.tick:
		case <-p.wake:
			// Members cannot talk until there is a secret.
			if !p.lacksSecret.Load() {
				time.Sleep(settleTime)
			}
		}
		if !p.agent.Snapshot().Status.Hushed {
			p.publish(etcdTimeout)
		}
	}
}

// sayGoodbye publishes the state in which the agent leaves the node.
func (p *publisher) sayGoodbye() {
	const patience = 500 * time.Millisecond
	done := make(chan struct{})
	go func() {
		defer close(done)
		p.publish(patience)
	}()
	select {
	case <-done:
	case <-time.After(patience):
	}
}

// publish leaves whatever fails for the next time.
func (p *publisher) publish(timeout time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := p.agent
	snapshot := a.Snapshot()
	if snapshot.View == nil {
		return
	}
	ctx, cancel := context.WithTimeout(a.ctx, timeout)
	defer cancel()
	if p.lacksSecret.Load() {
		_ = a.store.EnsureSecret(ctx)
	}
	p.publishMember(ctx, snapshot)
	if snapshot.View.Record != nil && snapshot.Status.Leads() {
		p.publishAsLeader(ctx, snapshot)
	}
	if dynamic := p.dynamic.Load(); dynamic != p.savedDynamic && a.configFile.Save(dynamic.JSON) == nil {
		p.savedDynamic = dynamic
	}
}

func (p *publisher) publishMember(ctx context.Context, snapshot *api.Snapshot) {
	now := p.newsIn(snapshot, &p.memberSlots)
	interval := snapshot.View.Settings.LoopWait
	if snapshot.Member.Agent.Progress != nil || p.member.Agent != nil && p.member.Agent.Lag != nil && p.member.Agent.Lag.ReplayBytes > 0 {
		interval = progressInterval
	}
	due := now != p.memberNews || !now.listed ||
		time.Since(p.memberAt) >= interval && !reflect.DeepEqual(snapshot.Member, p.member)
	if due && now.lease != 0 && p.agent.store.PutMember(ctx, snapshot.Member) == nil {
		now.listed = true
		p.member, p.memberNews, p.memberAt = snapshot.Member, now, time.Now()
	}
}

func (p *publisher) publishAsLeader(ctx context.Context, snapshot *api.Snapshot) {
	store, view, status := p.agent.store, snapshot.View, &snapshot.Status
	now := p.leaderStatus(snapshot)
	promoted := status.History.Tip() != p.branch
	moved := (now.Optime != view.Optime || !maps.Equal(now.Slots, snapshot.Stored.Slots)) && time.Since(p.statusAt) >= view.Settings.LoopWait
	reshaped := !slices.Equal(now.RetainSlots, p.status.RetainSlots) || len(now.Slots) != len(p.status.Slots)
	if (promoted || moved || reshaped) && store.PutStatus(ctx, now) == nil {
		p.status, p.statusAt = now, time.Now()
	}
	if takeover := status.Takeover; takeover != nil && takeover != p.takeover && store.AddTakeover(ctx, *takeover) == nil {
		p.takeover = takeover
	}
	if (promoted || len(snapshot.Stored.History) == 0 && len(status.History) > 1) &&
		store.PutHistory(ctx, status.History, view.Settings.MaxTimelinesHistory, snapshot.Member.Name, time.Now()) == nil {
		p.branch = status.History.Tip()
	}
}

// leaderStatus has the members' slots only for Patroni's sake: pgbaton's standbys learn of them from heartbeats.
func (p *publisher) leaderStatus(snapshot *api.Snapshot) dcs.Status {
	view := snapshot.View
	status := dcs.Status{Optime: snapshot.Member.Location, Slots: map[string]wal.LSN{}}
	if permanent := p.agent.slotPositions.Load(); permanent != nil {
		maps.Copy(status.Slots, *permanent)
	}
	for _, address := range view.Record.Members {
		slot := pgstate.SlotName(address.Name)
		status.RetainSlots = append(status.RetainSlots, slot)
		if member, live := view.Member(address.Name); live && member.Location != 0 && view.Record.Kind != cluster.Native && view.Settings.UseSlots {
			status.Slots[slot] = cmp.Or(member.Replayed, member.Location)
		}
	}
	return status
}
