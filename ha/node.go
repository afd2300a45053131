// Package ha holds the rules of pgbaton: who leads, who votes, and what each
// node does next. An event goes in; actions and a reason in plain words come out.
//
// It does no I/O, reads no clock and starts no goroutine, so the agent and the
// simulator run the very same rules. Begin reading at decide.
//
// One invariant stands behind them all: the record in etcd is true. Its leader
// holds every acknowledged commit, and so do Acks of its voters.
package ha

import (
	"errors"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// Options are what a node knows of itself from its own configuration.
type Options struct {
	Name, APIURL, ConnURL string
	// Run is random, and tells this run of the agent from every other.
	Run          uint64
	Tags         cluster.Tags
	MayBootstrap bool
	// StateDir is where Memory is kept, for messages to name.
	StateDir string
	// Revision rises with each reload.
	Revision int64
	// CannotLead is why the node must not be a primary; empty if it may.
	CannotLead string
	// PrePromote and BeforeStop say which hooks are set.
	PrePromote, BeforeStop bool
	// NeedsWatchdog says that it must not be promoted without one.
	NeedsWatchdog   bool
	CustomBootstrap bool
	// RestoresAlone says that it can fill an empty directory with no leader to copy.
	RestoresAlone bool
	Pools         PoolOptions
}

// A Node is one member's state.
type Node struct {
	opts      Options
	slotName  string
	startedAt mono.Instant
	now       mono.Instant
	// turn counts steps. It orders what happens within one instant.
	turn uint64
	out  Output

	memory   memoryState
	store    storeState
	server   serverState
	peers    []*peer
	outbox   outbox
	hush     hush
	slots    slotState
	logical  LogicalSeen
	pools    poolState
	follower followerState
	ballot   ballot
	claimed  claim
	// lead is set from winning the leader key until PostgreSQL has stopped or
	// another has won, and parting from then until etcd knows of it.
	lead    *leadership
	parting *parting
	// abstainUntil leaves an election to the others after a handover.
	abstainUntil mono.Instant
	// deadline is the last one given to the guard.
	deadline mono.Instant
	// crashedAt is when PostgreSQL last crashed as a primary.
	crashedAt mono.Instant
	// barredUntil keeps a node whose pre_promote failed from standing.
	barredUntil mono.Instant
	source      sourceState
	// outlook is the last one given out.
	outlook *cluster.Outlook

	switchover *switchover
	restart    *restartOrder
	failover   *failoverOrder
	exit       *exitRequest
	// owesStart says that PostgreSQL is to be started even in a pause, as an operator had it stopped.
	owesStart bool
}

// Output is the result of one step.
type Output struct {
	// Actions are valid until the next step.
	Actions  []Action
	Decision Decision
	// WakeAt is when to send a Tick, if nothing else has happened by then.
	WakeAt mono.Instant
}

// New returns a node as its agent starts, with what it last saved.
func New(opts Options, memory Memory, now mono.Instant) *Node {
	n := &Node{opts: opts, slotName: pgstate.SlotName(opts.Name), startedAt: now, now: now, deadline: -1}
	n.memory.Memory, n.memory.durable = memory, memory
	n.store.settings = cluster.DefaultSettings()
	n.store.knownAt = now
	n.pools.settled = map[string]PauseID{}
	// An earlier run may have promised the moment before it ended.
	n.follower.promisedUntil = now.Add(memory.LongestPromise)
	n.meetMembers()
	return n
}

// stallLimit is a gap between steps that only a stalled agent would see.
const stallLimit = 1500 * time.Millisecond

// Step takes in one event and decides what to do about the state that results.
func (n *Node) Step(now mono.Instant, event Event) Output {
	if now.Sub(n.now) > stallLimit {
		n.forgiveStall(now)
	}
	n.now = now
	n.turn++
	n.out = Output{Actions: n.out.Actions[:0], WakeAt: now.Add(idleProbeInterval)}
	if n.exit != nil && n.exit.done {
		n.out.Decision = steady("exiting")
		return n.out
	}

	event.applyTo(n)
	n.out.Decision = n.decide()
	if n.exit != nil && n.exit.done {
		return n.out
	}
	n.armGuard()
	n.sendWrite()
	n.answerSwitchover()
	n.answerRestart()
	n.answerFailover()
	n.tendPools()
	n.sendReports()
	n.saveMemory()
	n.tendSlots()
	n.before(n.hush.note(n.clientsAreServed(), now))
	n.probe()
	return n.out
}

// forgiveStall keeps the agent from blaming others for its own absence.
// Deadlines and promises are not touched: they run whoever stalls.
func (n *Node) forgiveStall(now mono.Instant) {
	n.server.answeredAt = now
	n.follower.lag.movedAt = now
	for _, p := range n.peers {
		if n.now.Sub(p.heardAt) < n.timeout() {
			p.heardAt = now
		}
	}
	if n.lead != nil {
		n.lead.aliveAt = now
	}
}

func (Tick) applyTo(*Node) {}

func (e Reconfigured) applyTo(n *Node) {
	n.opts = e.Options
	for _, p := range n.peers {
		p.due = true
	}
}

func (e Asked) applyTo(n *Node) {
	if err := e.Request.begin(n, e.ID); err != nil {
		n.do(Answer{ID: e.ID, Err: err, Refused: true})
	}
}

// occupied returns an error if an operator's request is under way.
func (n *Node) occupied() error {
	switch {
	case n.switchover != nil || n.failover != nil || n.exit != nil:
		return errors.New("a handover is already in progress")
	case n.restart != nil:
		return errors.New("restart already in progress")
	case n.follower.reinit != nil:
		return errors.New("reinitialize already in progress")
	}
	return nil
}

// tags are the node's own, as others should go by them now.
func (n *Node) tags() cluster.Tags {
	tags := n.opts.Tags
	if n.cannotLead() {
		tags.FailoverPriority = 0
	}
	return tags
}

func (n *Node) cannotLead() bool { return n.opts.CannotLead != "" || n.before(n.barredUntil) }

func (n *Node) do(action Action) { n.out.Actions = append(n.out.Actions, action) }

// before reports whether t is still ahead, and if so asks to be woken then.
func (n *Node) before(t mono.Instant) bool {
	if n.now >= t {
		return false
	}
	n.out.WakeAt = min(n.out.WakeAt, t)
	return true
}

// within reports whether less than d has passed since t. Zero means never.
func (n *Node) within(d time.Duration, t mono.Instant) bool { return t != 0 && n.before(t.Add(d)) }

func (n *Node) self() cluster.Voter {
	return cluster.Voter{Name: n.opts.Name, DataID: n.server.data.ID}
}

func (n *Node) address() cluster.Address {
	return cluster.Address{Name: n.opts.Name, APIURL: n.opts.APIURL}
}

func (n *Node) timeout() time.Duration { return n.store.settings.FailoverTimeout }

// beat is the time between heartbeats.
func (n *Node) beat() time.Duration { return min(n.timeout()/8, idleProbeInterval) }

// A retry spaces out attempts at something that keeps failing.
type retry struct {
	failures int
	at       mono.Instant
	err      error
}

func (r *retry) record(now mono.Instant, err error, first, longest time.Duration) {
	if err == nil {
		*r = retry{}
		return
	}
	r.at, r.err = now.Add(min(first<<min(r.failures, 16), longest)), err
	r.failures++
}
