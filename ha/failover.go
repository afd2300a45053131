package ha

import (
	"errors"
	"fmt"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// ErrMayLoseCommits refuses a failover that needs the operator's consent.
var ErrMayLoseCommits = errors.New("this failover could lose acknowledged commits")

// A failoverOrder is an operator's request that this node take over.
type failoverOrder struct {
	id         uint64
	term       uint64
	askedAt    mono.Instant
	acceptLoss bool
	// keyWasGone tells a leader key that has come back from one that has yet to go.
	keyWasGone bool
}

func (r Failover) begin(n *Node, id uint64) error {
	record := n.memory.Record
	if n.server.job == nil && !n.within(n.timeout(), n.follower.heardAt) {
		n.follower.reinit = nil // it waits for a leader that is gone
	}
	switch {
	case n.lead != nil || n.leadsStandbyCluster():
		return fmt.Errorf("%s is the leader already", n.opts.Name)
	case n.occupied() != nil:
		return n.occupied()
	case record == nil || n.store.view == nil || n.server.data.Condition != pgstate.Intact:
		return fmt.Errorf("%s has no usable data", n.opts.Name)
	case n.tags().FailoverPriority <= 0:
		return fmt.Errorf("%s is tagged nofailover, or cannot lead", n.opts.Name)
	case !r.AcceptLoss && record.Mode == cluster.SyncOff && record.Leader != n.self() && !n.store.settings.Remote.On &&
		!record.Release.AwaitsEnd():
		return fmt.Errorf("%w: replication is asynchronous", ErrMayLoseCommits)
	}
	n.failover = &failoverOrder{id: id, term: record.Term, askedAt: n.now, acceptLoss: r.AcceptLoss}
	return nil
}

// forced reports whether an operator has accepted the loss of commits that this node lacks.
func (n *Node) forced() bool {
	return n.failover != nil && n.failover.acceptLoss && n.failover.term == n.term()
}

// makeSureOfTheLoss gives a leader that lives the chance to show it, in etcd
// or through a member that hears it, and lets the reachable members vote.
func (n *Node) makeSureOfTheLoss() Decision {
	record := n.memory.Record
	for _, p := range n.peers {
		if report := p.recent(n); report != nil && !p.patroni && !report.Lost && !report.Detached &&
			(report.Heartbeat != nil || report.Promise.Term == record.Term) {
			return troubled("waiting for %s to lose %s: the old primary may be taking writes", p.Name, record.Leader.Name)
		}
	}
	if n.within(n.timeout(), max(n.failover.askedAt, n.follower.leaderlessAt)) {
		return busy("making sure that %s is gone", record.Leader.Name)
	}
	return Decision{}
}

func (n *Node) answerFailover() {
	order := n.failover
	if order == nil {
		return
	}
	hasKey, sameTerm := n.store.view.Leader == n.memory.Record.Leader.Name, n.term() == order.term
	order.keyWasGone = order.keyWasGone || !hasKey
	waited := !n.within(2*n.timeout(), order.askedAt)
	answer := Answer{ID: order.id}
	switch leader := n.servingLeader(); {
	case !sameTerm && leader != "":
		answer.Leader = leader
	case sameTerm && hasKey && (order.keyWasGone || waited && leader != "" && n.within(n.timeout(), n.follower.heardAt)):
		answer.Err, answer.Refused = fmt.Errorf("%s still leads; ask it for a switchover, or stop it first", n.memory.Record.Leader.Name), true
	case waited && !order.acceptLoss && n.out.Decision.remedy == acceptLossCommand:
		answer.Err, answer.Refused = fmt.Errorf("%w: %v", ErrMayLoseCommits, n.out.Decision), true
	case !n.within(n.store.settings.TTL+answerWait, order.askedAt):
		answer.Err = fmt.Errorf("status unknown: %s is still %v", n.opts.Name, n.out.Decision)
	default:
		return
	}
	n.do(answer)
	n.failover = nil
}
