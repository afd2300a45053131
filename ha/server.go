package ha

import (
	"cmp"
	"errors"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// serverState is what the node knows of its PostgreSQL.
type serverState struct {
	looked bool
	seen   pgstate.Observation
	// running and promoted err on the safe side: each is set when asked for,
	// and cleared only once the server is seen to have stopped.
	running, promoted bool
	// answeredAt is when it was last seen to be anything but Silent.
	answeredAt mono.Instant
	// admittedAt is when it was last seen to be anything but Refusing.
	admittedAt mono.Instant

	// data is current if described. Its creators are filled in.
	data        pgstate.Data
	described   bool
	describedAt mono.Instant
	// drained says that data.End is final.
	drained bool

	// setup is in force if setupTurn, the turn that it was applied in, is not zero.
	setup     pgstate.Setup
	setupTurn uint64

	// exits counts the server's recent unasked-for exits, and crashes those
	// among them that may be the data's fault.
	exits     retry
	crashes   int
	startedAt mono.Instant

	jobState
	checkpointState

	// A probe begun before changed.turn shows a server that is no more.
	probing, changed moment
	probedAt         mono.Instant
	// stirredAt is when its WAL was last seen to move.
	stirredAt mono.Instant
	// hurried says that a rule is waiting on the next probe.
	hurried bool
}

func (s *serverState) mayBePrimary() bool {
	return s.running && (s.promoted || !s.data.Standby && s.seen.State != pgstate.Standby)
}

func (s *serverState) has(setup pgstate.Setup) bool { return s.setupTurn != 0 && s.setup == setup }

const (
	idleProbeInterval    = 500 * time.Millisecond
	hurriedProbeInterval = 2 * time.Millisecond
	// A server rests once its WAL has stood still for restAfter.
	restAfter            = 5 * time.Second
	restingProbeInterval = time.Second
	// stableUptime is how long a server must run for earlier exits to be forgotten.
	stableUptime = 10 * time.Second
)

// hurry asks for quick probes, since PostgreSQL announces none of its changes.
func (n *Node) hurry() { n.server.hurried = true }

// probeNow asks for a probe, and for quick ones again if a rule is waiting.
func (n *Node) probeNow() { n.server.probedAt, n.server.changed.at = 0, n.now }

// probeInterval is longer for a server whose WAL stands still, but stays well within the time that it has to answer in.
func (n *Node) probeInterval() time.Duration {
	s, interval := &n.server, idleProbeInterval
	if n.lead != nil {
		interval = n.beat()
	}
	if n.out.Decision.Mood == Steady && n.now.Sub(max(s.stirredAt, s.changed.at)) > restAfter {
		return max(interval, min(restingProbeInterval, n.timeout()/2, n.store.settings.PrimaryHangTimeout/8))
	}
	return interval
}

func (n *Node) probe() {
	s := &n.server
	interval := n.probeInterval()
	if s.hurried {
		// Slow down as the wait grows, so as never to add more than a fraction to it.
		interval = min(interval, max(hurriedProbeInterval, s.probedAt.Sub(s.changed.at)/6))
	}
	s.hurried = false
	// One that is nearly due goes with this step, which saves waking for it.
	if s.probing.turn != 0 || blindsProbes(s.job) || n.now.Sub(s.probedAt) < interval-interval/10 && n.within(interval, s.probedAt) {
		return
	}
	s.probing, s.probedAt = moment{n.turn, n.now}, n.now
	n.do(Probe{})
}

func (Exited) applyTo(n *Node) { n.probeNow() }

func (e Probed) applyTo(n *Node) {
	s := &n.server
	current := s.probing.turn >= s.changed.turn
	s.probing = moment{}
	if current {
		n.observe(&e.Observation)
	} else {
		s.probedAt = 0
	}
}

func (n *Node) observe(seen *pgstate.Observation) {
	s := &n.server
	running := seen.State != pgstate.Stopped
	if s.running && n.now.Sub(s.startedAt) > stableUptime {
		s.exits, s.crashes = retry{}, 0
	}
	if running && (seen.Flushed != s.seen.Flushed || seen.Received != s.seen.Received || seen.Replayed != s.seen.Replayed) {
		s.stirredAt = n.now
	}
	if running != s.running || seen.DataLost || !s.looked {
		if !running && s.running {
			n.noteExit(seen)
		} else if running && !s.running && s.looked {
			s.startedAt = n.now // by something else
		}
		s.overtaken = s.overtaken || running != s.running
		s.described, s.drained, s.promoted, s.forewarned, s.setupTurn = false, false, false, false, 0
	}
	if seen.State != pgstate.Silent || !s.looked {
		s.answeredAt = n.now
	}
	if seen.State != pgstate.Refusing {
		s.admittedAt = n.now
	}
	if seen.State == pgstate.Primary {
		// A promotion that this run did not ask for has changed the directory.
		s.described = s.described && (s.promoted || !s.data.Standby)
		s.overtaken = s.overtaken || !s.promoted
		s.promoted, s.drained = true, false
	}
	s.looked, s.running, s.seen = true, running, *seen
	if n.lead != nil {
		n.observeAsLeader(seen)
	} else {
		n.observeAsStandby(seen)
	}
}

// noteExit slows down the restarts of a server that keeps exiting by itself.
func (n *Node) noteExit(seen *pgstate.Observation) {
	s := &n.server
	_, asked := s.job.(Stop)
	killedInService := n.lead != nil && n.lead.confirmed && !seen.ChildCrashed
	// A failed promotion counts whoever stopped the server, or it would be tried again without a pause.
	unpromoted := n.lead != nil && n.lead.servingTurn == 0
	if asked && !unpromoted || killedInService || n.now.Sub(s.startedAt) > stableUptime {
		return
	}
	if seen.ChildCrashed {
		s.crashes++
	}
	s.exits.record(n.now, errors.New(cmp.Or(seen.Detail, "cause unknown")), 100*time.Millisecond, 5*time.Second)
}

// learnData takes in a description of the data directory.
func (n *Node) learnData(data pgstate.Data) {
	m := &n.memory
	if data.Condition == pgstate.Intact {
		if data.ID != m.DataID {
			m.DataID, m.Lineage, m.ForetoldIn = data.ID, n.follower.clonedFrom, 0
			n.follower.clonedFrom = nil
		}
		data.History = data.History.WithCreators(m.Lineage)
		n.creditForetold(&data)
		if !data.Standby && len(data.History) > 0 {
			// A primary's newest timeline is its own work, whatever was expected.
			data.History[len(data.History)-1].Creator = data.ID
			m.Lineage, m.ForetoldIn = data.History, 0
		} else {
			n.guessCreators(&data)
		}
	}
	if data.ID != n.server.data.ID || data.Condition != pgstate.Intact {
		n.follower.following, n.ballot = 0, ballot{}
	}
	n.server.data, n.server.described, n.server.describedAt = data, true, n.now
}

// guessCreators puts the timelines that a standby has entered unjudged down to
// the leader that it was left attached to. Without voters, a promotion that
// etcd never heard of can have a twin; a wrong guess costs only a clone.
func (n *Node) guessCreators(data *pgstate.Data) {
	m := &n.memory
	known := len(m.Lineage)
	if m.Record == nil || m.Record.Mode != cluster.SyncOff || data.Restoring ||
		known == 0 || known > len(data.History) || data.History[known-1] != m.Lineage.Tip() {
		return
	}
	for i := known; i < len(data.History) && data.History[i].Timeline <= data.End.Timeline; i++ {
		data.History[i].Creator = m.Lineage.Tip().Creator
	}
}

// start launches PostgreSQL, no sooner than its recent exits allow.
func (n *Node) start(job Start, why Decision) Decision {
	exits := &n.server.exits
	if exits.failures > 1 {
		why = n.keepsExiting()
	}
	if n.before(exits.at) {
		return why
	}
	if wait := n.rememberBefore(why); wait.made() {
		return wait
	}
	return n.run(job, why)
}

func (n *Node) keepsExiting() Decision {
	return troubled("PostgreSQL keeps exiting (%v): see its log; starting it again", n.server.exits.err)
}

// keepsRefusing passes over the moment in which a dying server turns everyone away.
func (n *Node) keepsRefusing() bool {
	return n.server.seen.State == pgstate.Refusing && !n.within(n.beat(), n.server.admittedAt)
}

// awaitAnswer is the wait for a server that runs but takes no queries.
func (n *Node) awaitAnswer() Decision {
	s := &n.server
	n.hurry()
	switch {
	case s.exits.failures > 1:
		return n.keepsExiting()
	case n.keepsRefusing():
		return troubled("PostgreSQL turns the agent away: %s", s.seen.Detail)
	case s.seen.State == pgstate.Silent && n.now.Sub(s.answeredAt) >= n.timeout():
		return troubled("PostgreSQL does not answer")
	}
	return busy("waiting for PostgreSQL to accept connections")
}
