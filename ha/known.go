package ha

import "github.com/pgbaton/pgbaton/internal/cluster"

// Record returns the newest record that the node knows, or nil.
func (n *Node) Record() *cluster.Record { return n.memory.Record }
