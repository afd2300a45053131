package ha

import (
	"errors"
	"fmt"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// LogicalSeen brings what this node has of the cluster's logical slots.
type LogicalSeen struct {
	Report *cluster.SlotReport
	// Keeps says that as a standby it holds copies of them, or is to.
	Keeps bool
	// Copying says that it may have to restart for a copy, which the last voter must not.
	Copying bool
	// SyncsFrom is the leader with whose slots PostgreSQL may synchronise them.
	SyncsFrom string
}

func (e LogicalSeen) applyTo(n *Node) { n.logical = e }

// ErrSlotsUnready refuses a switchover that would cost a logical slot.
var ErrSlotsUnready = errors.New("logical slots would be lost")

// copyingPatience is how long after its start a standby may stay out of the voters for its copies.
const copyingPatience = 10 * time.Second

func (n *Node) copiesSlots() bool {
	return n.logical.Copying && !n.store.settings.Strict && n.within(copyingPatience, n.server.startedAt)
}

// syncsSlots reports whether PostgreSQL can keep the copies, which it does only straight from a primary.
func (n *Node) syncsSlots(from pgstate.Upstream) bool {
	record := n.memory.Record
	return n.logical.Keeps && from.Slot != "" && from.Name == record.Leader.Name && from.Name == n.logical.SyncsFrom &&
		n.opts.Tags.ReplicateFrom == "" && (record.Kind == cluster.Native || record.Kind == cluster.Mixed)
}

func (n *Node) slotsOn(name string) *cluster.SlotReport {
	member, _ := n.store.view.Member(name)
	return member.SlotReport()
}

// slotsAtRisk returns why a handover to a member would cost logical slots, if it would.
// Patroni says nothing of its copies.
func (n *Node) slotsAtRisk(heir *peer) error {
	risks := n.logical.Report.AtRisk(n.slotsOn(heir.Name))
	if len(risks) == 0 || heir.patroni {
		return nil
	}
	others := ""
	if len(risks) > 1 {
		others = fmt.Sprintf(", like %d more", len(risks)-1)
	}
	return fmt.Errorf("%w: %s is not ready on %s%s (%s)", ErrSlotsUnready, risks[0].Name, heir.Name, others, risks[0].Problem)
}

// A primary whose commits wait for lost standbys soon stops writing. So a second's worth of
// its WAL is more than a consumer is likely to be ahead, and a larger gap takes long to stream.
const leastGap, largestGap = 1 << 20, 16 << 20

// gapForConsumers returns how much WAL to leave unused after a promotion.
func (n *Node) gapForConsumers(t takeover) uint64 {
	if !n.consumersMayBeAhead(t) {
		return 0
	}
	return min(max(n.follower.lag.pace, leastGap), largestGap)
}

// consumersMayBeAhead reports whether a logical slot's consumer may have WAL that this candidate lacks.
func (n *Node) consumersMayBeAhead(t takeover) bool {
	last := n.memory.Record
	if last == nil || last.Leader == n.self() || t.Planned && last.Release != nil || !n.logical.Keeps {
		return false
	}
	heldBack := n.server.seen.Version >= pgstate.SlotSyncVersion && last.Quorum.Acks > 0 && last.Kind != cluster.UnderPatroni && !n.forced()
	return !heldBack
}
