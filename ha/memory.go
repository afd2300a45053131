package ha

import (
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// Memory is what a node keeps on disk, beside its data directory. Its slices
// and its record are immutable.
type Memory struct {
	// Record is the newest that the node has seen, from etcd or from a member.
	Record *cluster.Record `json:"record,omitempty"`
	// VotedUnder is a generation whose leader the node will never again follow.
	VotedUnder     uint64        `json:"voted_under,omitempty"`
	LongestPromise time.Duration `json:"longest_promise_ns,omitempty"`
	// Lineage names the creators of the timelines in the directory DataID.
	DataID  string      `json:"data_id,omitempty"`
	Lineage wal.History `json:"lineage,omitempty"`
	// ForetoldIn is a term whose winner has so far only foretold the last timeline of Lineage.
	ForetoldIn uint64 `json:"foretold_in,omitempty"`
	// Unborn says that the data, if any, comes from initdb and has never served.
	Unborn bool `json:"unborn,omitempty"`
	// Closed says that the primary was restarted, and may hold commits that no standby has.
	Closed bool `json:"closed,omitempty"`
	// Slots are the members for which the node may have made a slot.
	Slots []string `json:"slots,omitempty"`
}

func (m *Memory) equal(other *Memory) bool {
	return m.Record == other.Record && m.VotedUnder == other.VotedUnder && m.ForetoldIn == other.ForetoldIn &&
		m.LongestPromise == other.LongestPromise && m.DataID == other.DataID && m.Unborn == other.Unborn && m.Closed == other.Closed &&
		slices.Equal(m.Lineage, other.Lineage) && slices.Equal(m.Slots, other.Slots)
}

// memoryState is the memory as it is now, and as far as it has reached the disk.
type memoryState struct {
	Memory
	durable Memory
	saving  *Memory
	retry   retry
}

func (n *Node) saveMemory() {
	m := &n.memory
	if m.saving != nil || m.equal(&m.durable) || n.before(m.retry.at) {
		return
	}
	m.saving = new(m.Memory)
	n.do(Save{m.Memory})
}

func (e Saved) applyTo(n *Node) {
	m := &n.memory
	if e.Err == nil {
		m.durable = *m.saving
	}
	m.saving = nil
	m.retry.record(n.now, e.Err, 50*time.Millisecond, time.Second)
}

// rememberBefore holds a step back until the disk knows the present term and
// the data's lineage, so that no crash leaves data that the node cannot place.
func (n *Node) rememberBefore(step Decision) Decision {
	m := &n.memory
	sameTerm := m.Record == nil || m.durable.Record != nil && m.durable.Record.Term == m.Record.Term
	if sameTerm && m.durable.DataID == m.DataID && m.durable.Unborn == m.Unborn && (m.durable.Closed || !m.Closed) &&
		slices.Equal(m.durable.Lineage, m.Lineage) {
		return Decision{}
	}
	return n.cannotSave().or(step)
}

func (n *Node) cannotSave() Decision {
	if err := n.memory.retry.err; err != nil {
		return troubled("waiting to save my state in %s: %v", n.opts.StateDir, err)
	}
	return Decision{}
}
