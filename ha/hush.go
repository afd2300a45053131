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
	// headed says that a leader was known to be in service at the last step.
	headed bool
	until  mono.Instant
}

func (n *Node) tendHush() {
	h, headed := &n.hush, n.servingLeader() != ""
	switch {
	case h.headed && !headed:
		h.until = n.now.Add(longestHush)
	case headed && !h.headed && n.now < h.until:
		h.until = n.now.Add(reconnectTime)
	}
	h.headed = headed
	n.before(h.until)
}
