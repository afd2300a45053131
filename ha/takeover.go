package ha

import (
	"cmp"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// A takeover is the account of a failover, while it is being timed.
type takeover struct {
	cluster.Takeover
	since mono.Instant
	done  *cluster.Takeover
}

func (n *Node) beginTakeover() takeover {
	last := n.memory.Record
	if last == nil {
		return takeover{}
	}
	t := takeover{since: cmp.Or(n.follower.servedUntil, n.store.knownAt)}
	t.From, t.To, t.Cause = last.Leader.Name, n.opts.Name, "the leader stopped answering"
	switch release := last.Release; {
	case n.forced():
		t.Cause = "an operator forced a failover, accepting the loss of commits"
	case release != nil:
		t.Cause, t.Planned = release.Cause, release.Ordered || release.Cause == causeShutdown || last.Kind == cluster.StandbyCluster
	case n.successor() != "":
		t.Cause, t.Planned = "a switchover was requested", true
	}
	return t
}

func (t *takeover) end(n *Node) {
	if t.since != 0 && t.done == nil && n.writable() {
		t.Timeline, t.Took = n.server.data.History.Tip().Timeline, n.now.Sub(t.since)
		t.done = new(t.Takeover)
	}
}
