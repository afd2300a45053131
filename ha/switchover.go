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
	// anyStandby admits a candidate that is not synchronous.
	anyStandby bool
	// sparesSlots refuses a candidate on which logical slots are not ready.
	sparesSlots bool
	order       int64
	cause       string
	term        uint64
	asked       moment
	// readyAt is when the checkpoint finished, and begunAt when the primary was told to stop.
	readyAt, begunAt mono.Instant
	pausing          pausing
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

func (r Switchover) begin(n *Node, id uint64) error {
	switch {
	case !n.writable() && !n.leadsStandbyCluster():
		return fmt.Errorf("%s is not a writable primary", n.opts.Name)
	case n.occupied() != nil:
		return n.occupied()
	case n.paused() && r.Candidate == "":
		return errors.New("the cluster is paused; name a candidate, or resume it first")
	case r.Candidate != "" && n.peer(r.Candidate) == nil:
		return fmt.Errorf("%s is not a standby of this cluster", r.Candidate)
	}
	n.switchover = &switchover{id: id, candidate: r.Candidate, anyStandby: r.AnyStandby, order: r.Order, cause: "a switchover was requested",
		sparesSlots: !r.AcceptSlotLoss, term: n.term(), asked: moment{n.turn, n.now}}
	return nil
}

// prepareSwitchover stops the primary only once its successor can take over at once.
func (n *Node) prepareSwitchover() Decision {
	l, w := n.lead, n.switchover
	if w == nil || w.begunAt != 0 {
		return Decision{}
	}
	if w.order != 0 && w.order != n.store.view.Handover.Revision {
		n.answer(Answer{Err: errors.New("the request was withdrawn"), Refused: true})
		return Decision{}
	}
	if w.readyAt == 0 {
		if n.awaitsCheckpoint(w.asked) {
			return busy("checkpointing before handing over: %s", w.cause)
		}
		w.readyAt = n.now
	}
	if w.pausing.underWay() {
		if pausing := n.pausePools(w); pausing.made() {
			return pausing
		}
		w.readyAt = n.now // the heir is judged afresh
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
	if pausing := n.pausePools(w); pausing.made() {
		return pausing
	}
	l.ending = &parting{planned: true, grace: n.stopGrace(handoverGrace), release: n.handOverTo(heir.Name)}
	return Decision{}
}

func (n *Node) handOverTo(successor string) cluster.Release {
	w := n.switchover
	w.begunAt, n.owesStart = n.now, w.id != 0 && n.lead != nil
	return cluster.Release{Cause: w.cause, Successor: successor, Patience: 2 * n.timeout(), Ordered: w.id != 0}
}

func (n *Node) readyHeir(name string) (*peer, error) {
	record := n.lead.record
	heir := n.heir(name)
	switch {
	case heir == nil && name != "" && n.heir("") != nil:
		return nil, fmt.Errorf("%s is down, is not streaming or is tagged nofailover", name)
	case heir == nil:
		return nil, errors.New("no standby can be elected now: too few are streaming, or all are tagged nofailover")
	case record.Mode == cluster.SyncOn && !n.switchover.anyStandby && !record.Quorum.Has(heir.report.From):
		return nil, fmt.Errorf("%s is not a synchronous standby", heir.Name)
	case !heir.report.Streaming || !n.replaysPromptly(heir.report):
		return nil, fmt.Errorf("%s is behind in replay", heir.Name)
	}
	if err := n.slotsAtRisk(heir); err != nil && n.switchover.sparesSlots {
		return nil, err
	}
	if n.store.write != nil || !n.etcdJustAnswered() {
		return nil, errors.New("etcd has not answered")
	}
	return heir, nil
}

func (n *Node) answerSwitchover() {
	w := n.switchover
	if w == nil {
		return
	}
	switch leader := n.servingLeader(); {
	case n.term() != w.term && leader != "" && leader != n.opts.Name:
		n.answer(Answer{Leader: leader})
	case n.term() != w.term && leader != "":
		n.answer(Answer{Leader: n.opts.Name, Err: fmt.Errorf("no standby took over, so %s has resumed", n.opts.Name)})
	case w.begunAt == 0 && n.lead == nil && !n.leadsStandbyCluster():
		n.answer(Answer{Err: fmt.Errorf("%s lost the lead before it could hand over", n.opts.Name)})
	case w.begunAt != 0 && !n.within(answerWait, w.begunAt):
		n.answer(Answer{Err: errors.New("status unknown: no new primary has been heard from; see `pgbatonctl list`")})
	}
}

// servingLeader returns the leader of the remembered term once it is known to be in service.
func (n *Node) servingLeader() string {
	switch heartbeat := n.follower.heartbeat; {
	case n.writable() || n.leadsStandbyCluster():
		return n.opts.Name
	case heartbeat != nil && heartbeat.Heartbeat.Writable && n.memory.Record.Release == nil:
		return n.memory.Record.Leader.Name
	}
	return ""
}

func (n *Node) answer(answer Answer) {
	if answer.ID = n.switchover.id; answer.ID != 0 {
		n.do(answer)
	}
	n.switchover = nil
}
