package ha

import (
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A Report is the one message between agents. It states all that its sender
// has to say, so a newer one replaces any that was lost. It is immutable.
type Report struct {
	From    cluster.Voter `json:"from"`
	APIURL  string        `json:"api_url"`
	ConnURL string        `json:"conn_url"`
	Run     uint64        `json:"run"`
	Seq     uint64        `json:"seq"`
	Tags    cluster.Tags  `json:"tags"`
	Stance
	// Record is the one at Generation, unless the receiver is known to have it.
	Record *cluster.Record `json:"record,omitempty"`
	// Heartbeat is set by a primary.
	Heartbeat *Heartbeat `json:"heartbeat,omitempty"`
	Promise   Promise    `json:"promise,omitzero"`
	// Foretold is the history that a winner's promotion is about to give it.
	Foretold wal.History `json:"foretold,omitempty"`

	Received wal.LSN `json:"received,omitempty"`
	Replayed wal.LSN `json:"replayed,omitempty"`
	// Behind is the age of the oldest WAL that the sender has not replayed.
	Behind time.Duration `json:"behind_ns,omitempty"`
	// LeaderFlushed is the leader's position, as the sender last heard it.
	LeaderFlushed wal.LSN `json:"leader_flushed,omitempty"`
	// Pauses are those of PgBouncer that the sender has on its disk, and will see undone.
	Pauses []Pause `json:"pauses,omitempty"`
}

// A Stance is the part of a report that others must hear as soon as it changes.
type Stance struct {
	// Generation is that of the newest record that the sender knows.
	Generation uint64 `json:"generation"`
	// Following is the term whose history the sender's data was found to fit.
	Following uint64 `json:"following,omitempty"`
	Streaming bool   `json:"streaming,omitempty"`
	// Unfit: its PostgreSQL is down or stuck.
	Unfit bool `json:"unfit,omitempty"`
	// NeedsRepair: it asks to leave the voters and have its turn at repair.
	NeedsRepair bool `json:"needs_repair,omitempty"`
	Leaving     bool `json:"leaving,omitempty"`
	// Cascades: it would stream from another standby, and so cannot vote.
	Cascades bool `json:"cascades,omitempty"`
	// CopiesSlots: it may restart in a moment, so should not become a voter yet.
	CopiesSlots bool `json:"copies_slots,omitempty"`
	// Lost: its promise to the leader has run out.
	Lost bool `json:"lost,omitempty"`
	// Detached: it will not follow the leader of Generation again.
	Detached bool `json:"detached,omitempty"`
	// Vote is cast under Generation.
	Vote Vote `json:"vote,omitzero"`
	// SeesRollback: it has seen that etcd lost Generation, and does not lead.
	SeesRollback bool `json:"sees_rollback,omitempty"`
}

// A Vote is a detached member's word that it acknowledged nothing past End.
type Vote struct {
	End  wal.Position `json:"end"`
	Torn bool         `json:"torn,omitempty"`
	// Stands says that the member is ready to be promoted.
	Stands bool `json:"stands,omitempty"`
	// Slots is how many logical slots are ready on it.
	Slots int `json:"slots,omitempty"`
}

func (v Vote) cast() bool { return v.End.Timeline != 0 }

// A Heartbeat asks for a promise, and tells standbys what they need to follow.
type Heartbeat struct {
	// SentAt is on the leader's clock.
	SentAt  mono.Instant  `json:"sent_at"`
	Asks    time.Duration `json:"asks_ns"`
	Flushed wal.LSN       `json:"flushed"`
	Notice
	// History is left out for members that already follow.
	History wal.History    `json:"history,omitempty"`
	Slots   []pgstate.Slot `json:"slots,omitempty"`
	// Awaited says that the term's first commit waits for the receiver.
	Awaited bool `json:"awaited,omitempty"`
	// HasSlot says that the receiver's slot exists on the leader.
	HasSlot bool `json:"has_slot,omitempty"`
}

// A Notice is the part of a heartbeat that standbys must hear as soon as it changes.
type Notice struct {
	Term         uint64 `json:"term"`
	Writable     bool   `json:"writable,omitempty"`
	Checkpointed bool   `json:"checkpointed,omitempty"`
	// Repairing is the one stuck member whose turn it is.
	Repairing string `json:"repairing,omitempty"`
}

// A Promise is to take no part in an election before Until, which is on the
// clock of the leader's run.
type Promise struct {
	Run   uint64       `json:"run"`
	Term  uint64       `json:"term"`
	Until mono.Instant `json:"until"`
}
