// Package agent is the loop of one node: it gathers events, asks package ha,
// runs the actions and feeds their results back. It decides nothing, and the
// loop itself never waits on PostgreSQL, etcd, a peer or the disk.
package agent

import (
	"context"
	"encoding/json"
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
	"github.com/pgbaton/pgbaton/internal/wal"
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
	// doing is decision, in words.
	decision ha.Decision
	doing    string
	answers  map[uint64]chan ha.Answer
	requests uint64
	reloads  int64
	// reconfigured says that options may be out of date.
	reconfigured bool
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

// nudge wakes the reader of a channel with room for one, and never waits.
func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// every returns a channel that the loop nudges about once in each interval. The loop wakes
// twice a second anyway, and a timer for each chore would wake the process as often again.
func (a *agent) every(interval time.Duration) <-chan struct{} {
	wake, last := make(chan struct{}, 1), clock.Now()
	a.watchers = append(a.watchers, func(s *api.Snapshot) {
		if s.At.Sub(last) >= interval-interval/10 {
			last = s.At
			nudge(wake)
		}
	})
	return wake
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
		if a.updateOptions() {
			events = []ha.Event{ha.Reconfigured{Options: a.options}, event}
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
	if decision.Repeats(a.decision) {
		return a.doing
	}
	a.decision = decision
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
