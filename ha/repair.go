package ha

import (
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A remedy is one rung of the ladder that a stuck standby climbs. Between
// rungs PostgreSQL has its time to fill the gap from the archive.
type remedy uint8

const (
	reconnect remedy = iota + 1
	restart
	trim
	reclone
)

// repairState is a standby's progress in getting unstuck.
type repairState struct {
	// stuck says that the leader is ahead and replay has not passed stuckAt.
	stuck   bool
	stuckAt wal.LSN
	// starved counts the looks in a row at which replay was waiting for WAL.
	starved int
	// needsRepair is told to the leader.
	needsRepair bool
	// step is the remedy under way, and tried the last one finished.
	step, tried remedy
	stepDone    bool
	// rounds counts the times that the whole ladder has failed.
	rounds  int
	nextAt  mono.Instant
	cloning wal.History
}

const (
	// mostCrashes is how often a standby may crash on starting before its data is blamed.
	mostCrashes = 3
	// mostRemedyFailures is how often a trim or a clone is tried before the ladder moves on.
	mostRemedyFailures = 4
	// busyReplayFactor is how much longer replay gets while it is at work on one record.
	busyReplayFactor = 30
)

func (n *Node) observeAsStandby(seen *pgstate.Observation) {
	f := &n.follower
	if seen.State != pgstate.Standby && seen.State != pgstate.Starting {
		f.lag.known = f.lag.known && seen.State != pgstate.Stopped
		return
	}
	f.lag.noteReplay(seen, n.now)
	if f.following != n.term() || f.heartbeat == nil {
		return
	}
	f.lag.measure(seen, n.now)
	if f.starved++; seen.Replay != pgstate.Starved {
		f.starved = 0
	}
	if upstream := n.server.setup.Upstream; seen.Replay == pgstate.Paused || seen.Replay == pgstate.Held ||
		upstream.Name != "" && upstream.ConnURL == "" {
		f.lag.movedAt = n.now // there is a reason
	}
	stall := n.store.settings.StandbyStallTimeout
	switch {
	case f.step != 0:
	// A server that keeps crashing makes the same progress each time.
	case f.stuck && seen.State == pgstate.Standby && (seen.Replayed > f.stuckAt && n.server.crashes < mostCrashes || f.lag.behind == 0):
		f.repairState, n.server.crashes = repairState{}, 0
	case !f.stuck && f.lag.behind > stall && n.now.Sub(max(f.lag.movedAt, n.server.startedAt)) > stall && n.now.Sub(f.heardAt) < n.timeout():
		f.stuck, f.stuckAt = true, seen.Replayed
	}
}

func (n *Node) repairIfStuck() Decision {
	f, s := &n.follower, &n.server
	if s.crashes >= mostCrashes && !f.stuck {
		// Starting again has been tried.
		f.stuck, f.stuckAt, f.tried = true, f.lag.replayed, restart
	}
	if !f.stuck || n.paused() {
		return Decision{}
	}
	if f.step == 0 {
		patience := n.store.settings.StandbyStallTimeout
		if s.running && f.starved < 2 {
			patience *= busyReplayFactor
		}
		if n.before(f.nextAt) || s.running && n.within(patience, f.lag.movedAt) || f.following != n.term() {
			f.needsRepair = f.following != n.term() && f.needsRepair
			return Decision{}
		}
		f.needsRepair = true
		if f.heartbeat.Heartbeat.Repairing != n.opts.Name || !n.within(n.timeout(), f.heardAt) {
			return Decision{}
		}
		f.step, f.stepDone = f.tried+1, false
	}
	if !f.stepDone {
		if decision := n.applyRemedy(); decision.made() {
			return decision
		}
	}
	wait := n.store.settings.StandbyStallTimeout
	if f.tried = f.step; f.step == reclone {
		f.tried, f.rounds = 0, f.rounds+1
	}
	f.step, f.needsRepair = 0, false
	f.nextAt = n.now.Add(min(wait<<min(f.rounds, 10), max(wait, 10*time.Minute)))
	return Decision{}
}

// applyRemedy returns no decision once the remedy has been applied.
func (n *Node) applyRemedy() Decision {
	f, s := &n.follower, &n.server
	const why = "my replay is stuck at %s"
	switch {
	case f.step == reconnect && s.seen.State == pgstate.Standby && !s.drained:
		return n.drain(troubled("reconnecting: "+why, f.stuckAt))
	case f.step == reconnect:
		return Decision{}
	case s.running:
		return n.run(Stop{handoverGrace}, troubled("restarting PostgreSQL: "+why, f.stuckAt))
	case f.step == trim && s.data.Condition == pgstate.Intact:
		return n.run(Trim{s.data.End, f.history}, troubled("trimming my WAL to fetch it again: "+why, f.stuckAt))
	case f.step == reclone:
		return n.clone("my replay is stuck, and nothing cheaper has helped", false)
	}
	return Decision{}
}

// grantRepair picks the one stuck member that may be repaired, once it is no voter.
func (n *Node) grantRepair() string {
	l := n.lead
	asks := func(p *peer) bool {
		report := p.recent(n)
		return report != nil && report.NeedsRepair && report.Following == l.record.Term
	}
	if l.repairing != "" && asks(n.peer(l.repairing)) {
		return l.repairing
	}
	l.repairing = ""
	for _, p := range n.peers {
		if asks(p) && n.store.write == nil && !l.list.Lists(p.Name) && !l.record.Quorum.Lists(p.Name) {
			l.repairing = p.Name
			break
		}
	}
	return l.repairing
}
