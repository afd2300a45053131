package ha

import (
	"errors"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
)

// failsafeMembers returns the members whose promises may stand in for the lease.
func (n *Node) failsafeMembers() []string {
	if !n.store.settings.Failsafe {
		return nil
	}
	members := []string{n.opts.Name}
	for _, p := range n.peers {
		if _, live := n.store.view.Member(p.Name); live || p.recent(n) != nil {
			members = append(members, p.Name)
		}
	}
	slices.Sort(members)
	return members
}

// promisedByAll is until when none of the members who may take over will.
func (n *Node) promisedByAll(members []string) mono.Instant {
	if len(members) == 0 {
		return 0
	}
	until := mono.Forever
	for _, name := range members {
		if p := n.peer(name); p != nil {
			until = min(until, p.promisedUntil)
		} else if name != n.opts.Name {
			return 0
		}
	}
	return until
}

// outsideFailsafe reports whether the leader may be running without this node's promise or a lease.
func (n *Node) outsideFailsafe() bool {
	record := n.memory.Record
	return record.OnLease() && record.Release == nil && len(record.Failsafe) > 0 &&
		!slices.Contains(record.Failsafe, n.opts.Name) && !n.forced()
}

func (n *Node) leaseIsOverdue() bool {
	return n.now.Sub(n.store.leasedAt) > n.store.settings.LoopWait+time.Second
}

// callFailsafe gets from Patroni members the promises that heartbeats get from the rest.
func (n *Node) callFailsafe() {
	for _, p := range n.peers {
		if p.patroni && slices.Contains(n.lead.record.Failsafe, p.Name) && n.leaseIsOverdue() {
			n.call(p, true, time.Second)
		}
	}
}

// boundByFailsafe is false once the leader has given up its key, which its member key outliving that shows.
func (n *Node) boundByFailsafe() bool {
	return !n.store.view.RunsPatroni(n.memory.Record.Leader.Name) && n.before(n.follower.failsafeUntil)
}

func (Failsafe) begin(n *Node, id uint64) error {
	if n.lead != nil || n.server.mayBePrimary() || n.claiming() {
		return errors.New("this member is a primary, or about to be one")
	}
	n.follower.failsafeUntil = n.now.Add(n.store.settings.TTL)
	n.do(Answer{ID: id})
	return nil
}
