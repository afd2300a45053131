// Package agent is the loop of one node: it gathers events, asks package ha,
// runs the actions and feeds their results back. It decides nothing, and the
// loop itself never waits on PostgreSQL, etcd, a peer or the disk.
package agent

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/guard"
	"github.com/pgbaton/pgbaton/internal/nodestate"
	"github.com/pgbaton/pgbaton/internal/peer"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgbouncer"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/slots"
	"github.com/pgbaton/pgbaton/internal/wal"
	"github.com/pgbaton/pgbaton/promote"
	"github.com/pgbaton/pgbaton/rewind"
)

type agent struct {
	ctx context.Context
	// load reads the local configuration again.
	load  func() (*config.Local, error)
	log   hclog.Logger
	inbox chan message

	bin         pgbin.Dir
	dir         *datadir.Dir
	memoryFile  nodestate.File[ha.Memory]
	configFile  nodestate.File[json.RawMessage]
	store       *dcs.Store
	guard       *guard.Client
	server      *postgres.Server
	repairer    *rewind.Repairer
	peers       *peer.Sender[ha.Report]
	consoles    pgbouncer.Sessions
	publisher   *publisher
	rest        *restServer
	slotKeeping atomic.Pointer[slotKeeping]
	// watchers hear of each snapshot, in the loop, and so must not block.
	watchers []func(*api.Snapshot)

	// These belong to the loop.
	node     *ha.Node
	options  ha.Options
	jobs     jobRunner
	dynamic  *config.Dynamic
	stored   *dcs.Snapshot
	etcdSeen time.Time
	doing    string
	answers  map[uint64]chan ha.Answer
	requests uint64
	reloads  int64
	// refusal ends the agent before the rules see another event.
	refusal error

	// These are read from other goroutines.
	local    atomic.Pointer[config.Local]
	snapshot atomic.Pointer[api.Snapshot]
	secret   atomic.Pointer[string]
	pgConfig atomic.Pointer[config.PostgreSQL]
	progress atomic.Pointer[cluster.Progress]
	// cannotLead is why the node must not be a primary, if there is a reason.
	cannotLead atomic.Pointer[string]
	scheduled  atomic.Pointer[cluster.ScheduledRestart]
	// slotPositions are those of the permanent slots, for the leader to publish.
	slotPositions atomic.Pointer[map[string]wal.LSN]
	logicalSlots  atomic.Pointer[cluster.SlotReport]
	// subscriptions is replaced only when one of them changes.
	subscriptions atomic.Pointer[[]cluster.SubscriptionStatus]
}

// A message runs in the loop, and returns the event for the rules.
type message func() ha.Event

const inboxSize = 64

func (a *agent) send(m message) {
	select {
	case a.inbox <- m:
	case <-a.ctx.Done():
	}
}

func (a *agent) post(event ha.Event) { a.send(func() ha.Event { return event }) }

// hear holds a record from a member to the same checks as one from etcd: the
// rules would keep it on disk.
func (a *agent) hear(report *ha.Report) {
	if report.Record != nil {
		if err := report.Record.Check(); err != nil {
			a.server.WarnSparingly("ignoring a member's report, for the record in it", "member", report.From.Name, "error", err)
			return
		}
	}
	a.peers.Heard(report.From.Name)
	a.post(ha.Heard{Report: report})
}

func (a *agent) loop(exits <-chan ha.ExitAsked) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		var event ha.Event = ha.Tick{}
		select {
		case m := <-a.inbox:
			if event = m(); a.refusal != nil {
				return a.refusal
			}
		case event = <-exits:
		case <-timer.C:
		}
		// New options come first, so that no view is acted on with the hooks of the one before.
		events := []ha.Event{event}
		if options := a.nodeOptions(); options != a.options {
			a.options, events = options, []ha.Event{ha.Reconfigured{Options: options}, event}
		}
		for _, event := range events {
			out := a.node.Step(clock.Now(), event)
			// Health checks must show a primary as gone before anything hands its role on.
			a.takeSnapshot(out.Decision, a.logDecision(out.Decision))
			for _, action := range out.Actions {
				if exit, ok := action.(ha.Exit); ok {
					return exit.Err
				}
				a.begin(action)
			}
			timer.Reset(clock.Until(out.WakeAt))
		}
	}
}

func (a *agent) logDecision(decision ha.Decision) string {
	// Errors from PostgreSQL and its programs can span lines.
	if text := strings.Join(strings.Fields(decision.String()), " "); text != a.doing {
		level := hclog.Info
		if decision.Mood == ha.Troubled {
			level = hclog.Warn
		}
		a.log.Log(level, text)
		a.doing = text
	}
	return a.doing
}

const (
	// etcdTimeout bounds one try; the rules try again.
	etcdTimeout  = 2 * time.Second
	slotsTimeout = 10 * time.Second
	callTimeout  = 2 * time.Second
)

func (a *agent) begin(action ha.Action) {
	switch action := action.(type) {
	case ha.SetDeadline:
		a.guard.SetDeadline(action.Until)
	case ha.Send:
		a.peers.Send(action.To, action.Report)
	case ha.Run:
		a.jobs.start(a, action)
	case ha.Answer:
		a.answers[action.ID] <- action
		delete(a.answers, action.ID)
	default:
		go func() { a.post(a.perform(action)) }()
	}
}

// perform carries out an action that takes time, and returns the event that ends it.
func (a *agent) perform(action ha.Action) ha.Event {
	switch action := action.(type) {
	case ha.Write:
		ctx, cancel := context.WithTimeout(a.ctx, etcdTimeout)
		defer cancel()
		// A record must not name an identity that a crash could lose.
		err := a.dir.Adopt()
		if err == nil {
			err = a.store.Commit(ctx, action.Write)
		}
		// The rules try again in silence, and only a person can cure a full or forbidding etcd.
		if err != nil && ctx.Err() == nil && !errors.Is(err, dcs.ErrLeaseGone) {
			a.server.WarnSparingly("cannot write to etcd", "error", err)
		}
		return ha.Written{Err: err, LeaseGone: errors.Is(err, dcs.ErrLeaseGone)}
	case ha.Refresh:
		ctx, cancel := context.WithTimeout(a.ctx, etcdTimeout)
		defer cancel()
		_, err := a.store.Read(ctx)
		return ha.Refreshed{Err: err}
	case ha.Identify:
		ctx, cancel := context.WithTimeout(a.ctx, callTimeout)
		defer cancel()
		source, err := a.repairer.Identify(ctx, action.Server)
		return ha.Identified{Err: err, SystemID: source.SystemID, History: source.History, Flushed: source.Flushed}
	case ha.Call:
		return a.callPatroni(action)
	case ha.Probe:
		return ha.Probed{Observation: a.server.Observe(a.ctx)}
	case ha.Save:
		return ha.Saved{Err: a.memoryFile.Save(action.Memory)}
	case ha.Checkpoint:
		// A slow server's answer from before the checkpoint must not pass for one from after it.
		defer a.server.Changed()
		if action.NewSegment {
			_ = promote.BeginSegment(a.ctx, a.server) // it only saves time, and the checkpoint reports a sick server
		}
		return ha.Checkpointed{Err: promote.Checkpoint(a.ctx, a.server)}
	case ha.TendSlots:
		ctx, cancel := context.WithTimeout(a.ctx, slotsTimeout)
		defer cancel()
		kept, err := slots.Tend(ctx, a.server, action.Keep, action.Drop)
		return ha.SlotsTended{Kept: kept, Err: err}
	}
	return a.performOnPools(action)
}
