package ha

import (
	"errors"
	"fmt"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// A switchover is a planned handover, from the request to its answer.
type switchover struct {
	// id is zero if nobody waits for the answer.
	id        uint64
	candidate string
	cause     string
	term      uint64
	asked     moment
	// readyAt is when the checkpoint finished, and begunAt when the primary was told to stop.
	readyAt, begunAt mono.Instant
}

const (
	// checkpointWait is how long a switchover waits for its checkpoint.
	checkpointWait = 10 * time.Second
	// candidateWait is how long a switchover waits for its candidate to be ready.
	candidateWait = 5 * time.Second
	// handoverGrace bounds the outage that a slow shutdown can cause. A primary
	// that is killed instead loses nothing if replication is synchronous.
	handoverGrace = 2 * time.Second
	shutdownGrace = 30 * time.Second
	answerWait    = shutdownGrace + 20*time.Second
)

func (e SwitchoverAsked) applyTo(n *Node) {
	var err error
	switch l := n.lead; {
	case !n.writable():
		err = fmt.Errorf("%s is not a writable primary", n.opts.Name)
	case n.switchover != nil || n.exit != nil:
		err = errors.New("a handover is already in progress")
	case n.paused():
		err = errors.New("the cluster is paused; resume it first")
	case e.Candidate != "" && n.peer(e.Candidate) == nil:
		err = fmt.Errorf("%s is not a standby of this cluster", e.Candidate)
	default:
		n.switchover = &switchover{id: e.ID, candidate: e.Candidate, cause: "a switchover was requested",
			term: l.record.Term, asked: moment{n.turn, n.now}}
		return
	}
	n.do(Answer{ID: e.ID, Err: err, Refused: true})
}

func (n *Node) replaysPromptly(report *Report) bool { return report.Behind < n.timeout()/2 }

// prepareSwitchover stops the primary only once its successor can take over at once.
func (n *Node) prepareSwitchover() Decision {
	l, w := n.lead, n.switchover
	if w == nil || w.begunAt != 0 {
		return Decision{}
	}
	if w.readyAt == 0 {
		// With little left to write, the shutdown is quick.
		if !n.checkpointedSince(w.asked.turn) && n.server.checkpointRetry.err == nil && n.within(checkpointWait, w.asked.at) {
			return busy("checkpointing before handing over: %s", w.cause)
		}
		w.readyAt = n.now
	}
	heir, err := n.readyHeir(w.candidate)
	switch {
	case err != nil && n.within(n.beat(), w.readyAt):
		return busy("preparing to hand over: %s", w.cause)
	case err != nil && n.within(candidateWait, w.readyAt):
		return busy("waiting to hand over: %v", err)
	case err != nil:
		n.answer(Answer{Err: fmt.Errorf("%w; the primary was left running", err), Refused: true})
		return Decision{}
	}
	w.begunAt = n.now
	l.ending = &parting{planned: true, grace: handoverGrace,
		release: cluster.Release{Cause: w.cause, Successor: heir.Name, Patience: 2 * n.timeout()}}
	if l.record.Mode == cluster.SyncOff {
		l.ending.grace = shutdownGrace
	}
	return Decision{}
}

func (n *Node) readyHeir(name string) (*peer, error) {
	record := n.lead.record
	heir := n.heir(name)
	switch {
	case heir == nil && name != "" && n.heir("") != nil:
		return nil, fmt.Errorf("%s is down, is not streaming or is tagged nofailover", name)
	case heir == nil:
		return nil, errors.New("no standby can be elected now: too few are streaming, or all are tagged nofailover")
	case record.Mode == cluster.SyncOn && !record.Quorum.Has(heir.report.From):
		return nil, fmt.Errorf("%s is not a synchronous standby", heir.Name)
	case !heir.report.Streaming || !n.replaysPromptly(heir.report):
		return nil, fmt.Errorf("%s is behind in replay", heir.Name)
	case n.store.write != nil || !n.etcdJustAnswered():
		return nil, errors.New("etcd has not answered")
	}
	return heir, nil
}

func (n *Node) answerSwitchover() {
	w := n.switchover
	if w == nil {
		return
	}
	heartbeat := n.follower.heartbeat
	switch {
	case n.term() != w.term && heartbeat != nil && heartbeat.Heartbeat.Writable:
		n.answer(Answer{Leader: heartbeat.From.Name})
	case n.term() != w.term && n.writable():
		n.answer(Answer{Leader: n.opts.Name, Err: fmt.Errorf("no standby took over, so %s has resumed", n.opts.Name)})
	case w.begunAt == 0 && n.lead == nil:
		n.answer(Answer{Err: fmt.Errorf("%s lost the lead before it could hand over", n.opts.Name)})
	case w.begunAt != 0 && !n.within(answerWait, w.begunAt):
		n.answer(Answer{Err: errors.New("status unknown: no new primary has been heard from; see `pgbatonctl list`")})
	}
}

func (n *Node) answer(answer Answer) {
	if answer.ID = n.switchover.id; answer.ID != 0 {
		n.do(answer)
	}
	n.switchover = nil
}
