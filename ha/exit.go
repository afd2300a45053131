package ha

import (
	"slices"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

const causeShutdown = "the agent is shutting down"

type exitRequest struct {
	at           mono.Instant
	keepPostgres bool
	done         bool
}

func (e ExitAsked) applyTo(n *Node) {
	if n.exit != nil {
		return
	}
	n.exit = &exitRequest{at: n.now, keepPostgres: e.KeepPostgres || n.paused()}
	if !n.exit.keepPostgres && n.switchover == nil && n.writable() && n.heir("") != nil {
		n.switchover = &switchover{cause: causeShutdown, term: n.term(), asked: moment{n.turn, n.now}}
	}
}

func (n *Node) keepsPostgres() bool { return n.exit.keepPostgres }

// everyoneLeaves reports whether the whole cluster is being stopped. A leader
// that waited for a successor would outlive its authority, and be killed.
func (n *Node) everyoneLeaves() bool {
	return !slices.ContainsFunc(n.peers, func(p *peer) bool { return p.recent(n) != nil && !p.report.Leaving })
}

// leaveLeadToNextRun reports whether a leader's agent may now exit with its
// primary running: on the lease, which gives the next run time to start.
func (n *Node) leaveLeadToNextRun() bool {
	l := n.lead
	onLease := l.settled && n.store.write == nil && n.store.view.LeaderLease != 0
	return n.keepsPostgres() && n.server.job == nil && (onLease || !n.within(n.timeout()/2, n.exit.at))
}

func (n *Node) exitIfKeepingPostgres() Decision {
	if n.exit == nil || !n.keepsPostgres() || n.server.mayBePrimary() && !n.stillNamed() && !n.paused() {
		return Decision{}
	}
	return n.exitAfterJob()
}

func (n *Node) exitIfAsked() Decision {
	if n.exit == nil {
		return Decision{}
	}
	if !n.server.running {
		if resuming := n.resumeBeforeExit(); resuming.made() {
			return resuming
		}
		return n.exitAfterJob()
	}
	return n.leave(n.exit.at, "stopping", causeShutdown)
}

// leaving reports whether a standby is about to stop on purpose.
func (n *Node) leaving() bool {
	return n.exit != nil && !n.exit.keepPostgres || n.lead == nil && n.restart != nil && !n.restart.stopped
}

// leave stops a standby once no commit would be left waiting on it.
func (n *Node) leave(askedAt mono.Instant, doing, cause string) Decision {
	if record := n.memory.Record; record != nil && record.Quorum.Lists(n.opts.Name) && n.within(n.timeout(), n.follower.heardAt) {
		patience := n.timeout()
		if record.Kind == cluster.UnderPatroni {
			patience = 2 * n.store.settings.LoopWait
		}
		if n.within(patience, askedAt) {
			return busy("waiting to be dropped from the voters: %s", cause)
		}
	}
	return n.run(Stop{shutdownGrace}, busy("%s PostgreSQL: %s", doing, cause))
}

// exitAfterJob lets a job finish if interrupting it would cost the data directory.
func (n *Node) exitAfterJob() Decision {
	switch n.server.job.(type) {
	case Rewind, Trim:
		if n.within(shutdownGrace, n.exit.at) {
			return n.server.jobReason
		}
	}
	return n.end(nil)
}

func (n *Node) end(err error) Decision {
	n.exit = &exitRequest{done: true, keepPostgres: n.exit == nil || n.exit.keepPostgres}
	n.armGuard() // the next run has until this deadline
	n.do(Exit{err})
	return steady("exiting")
}
