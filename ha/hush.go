package ha

import (
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
)

const (
	longestHush   = 750 * time.Millisecond
	reconnectTime = 100 * time.Millisecond
)

// A hush holds back what is only for others to read while clients wait for a new
// primary, and while they reconnect: etcd and the hosts have more pressing work then.
type hush struct {
	// headed says that clients were known to be served at the last step.
	headed bool
	until  mono.Instant
}

// clientsAreServed is false from when a switchover turns to the pools.
func (n *Node) clientsAreServed() bool {
	return n.servingLeader() != "" && (n.switchover == nil || !n.switchover.pausing.underWay())
}

// note returns when the hush ends.
func (h *hush) note(headed bool, now mono.Instant) mono.Instant {
	switch {
	case h.headed && !headed:
		h.until = now.Add(longestHush)
	case headed && !h.headed && now < h.until:
		h.until = now.Add(reconnectTime)
	}
	h.headed = headed
	return h.until
}
