// Package pgstate describes one PostgreSQL server as plain values: what it is
// doing, what its data directory holds, and how it should be set up. It does
// no I/O, so the rules can depend on it.
package pgstate

import (
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A State is the coarse condition of the server.
type State uint8

// The states of a server.
const (
	// Silent: the postmaster lives, but gave no answer in time.
	Silent State = iota
	// Stopped: no process of the server is left.
	Stopped
	// Refusing: it answers, but only to turn the agent away (too many
	// clients, failed authentication, shutting down).
	Refusing
	// Starting: it is recovering and takes no connections yet.
	Starting
	Standby
	Primary
)

// SlotSyncVersion is the first Version that synchronises logical slots by itself.
const SlotSyncVersion = 170000

// An Observation is one look at the server.
type Observation struct {
	State State
	// Detail is the cause of Silent or Refusing, or how the last run ended.
	Detail string
	// ChildCrashed says that a Stopped postmaster gave up because one of its
	// children failed, the startup process included, rather than being killed,
	// being told to stop, or rejecting its configuration.
	ChildCrashed bool
	// DataLost says that the data directory is no longer the one last inspected.
	DataLost bool

	StartedAt time.Time
	Version   int
	// Timeline is the one being written, or on a standby last received.
	Timeline wal.Timeline
	// StandbyList is the synchronous_standby_names in force.
	StandbyList string
	// Pending are the parameters that wait for a restart. It is immutable.
	Pending map[string]cluster.Change
	// Outgrown says that replay cannot go on until a restart, because the
	// primary has raised a limit such as max_connections.
	Outgrown bool
	// Access is nil if the pg_hba.conf in force is not known.
	Access *Access

	// Flushed is the primary's flush position.
	Flushed wal.LSN
	// AwaitingFlush says that some process of the primary waits on WAL I/O.
	AwaitingFlush bool
	// Senders are read before Flushed.
	Senders []Sender

	// Received is never less than Replayed.
	Received, Replayed wal.LSN
	ReplayedAt         time.Time
	// Upstream says that primary_conninfo is set, and Streaming that a WAL
	// receiver claims to stream.
	Upstream, Streaming bool
	// Replay is also set while Starting, when Replayed is only the start of
	// the segment being replayed.
	Replay Replay
}

// Replay is what a standby's startup process is doing.
type Replay uint8

// What replay can be doing.
const (
	// Working: applying WAL.
	Working Replay = iota
	// Starved: waiting for WAL to arrive.
	Starved
	// Paused by pg_wal_replay_pause.
	Paused
	// Held by recovery_min_apply_delay or by a conflicting query.
	Held
)

// A Sender is a row of pg_stat_replication.
type Sender struct {
	Name, User, ClientAddr string
	State, SyncState       string
	SyncPriority           int
	Flushed, Replayed      wal.LSN
}

// A Setup is the part of the server's configuration that depends on its role.
type Setup struct {
	// Role picks the parameters and access rules that the user gave for it:
	// primary, replica or standby leader.
	Role cluster.Role
	// Upstream is where a standby streams from. With none it is detached: it
	// takes WAL from nowhere, the archive included, and delays no replay.
	Upstream Upstream
	// StandbyList is synchronous_standby_names.
	StandbyList string
	// Closed turns away every new session but the agent's and the standbys'. With a primary's Role it also ends those that are open.
	Closed bool
	// Timeline is the leader's, for a standby that may use the archive.
	Timeline wal.Timeline
	// Awaited says that an election or a new primary's first commit waits for this standby, so it leaves the archive alone.
	Awaited bool
	// KeepsSlots has the primary keep the catalog rows that this standby's copies
	// of logical slots need, and SyncsSlots has PostgreSQL make those, if it can.
	KeepsSlots, SyncsSlots bool
	// ConfigRevision and LocalRevision stand for the user's parameters, so
	// that a change to them makes this a different Setup.
	ConfigRevision, LocalRevision int64
}

// An Upstream is another server. The zero Upstream is none.
type Upstream struct {
	Name string
	// ConnURL is empty if its WAL comes only through the archive.
	ConnURL string
	// Remote says that it is the server which a standby cluster follows, so
	// the settings in standby_cluster apply.
	Remote bool
	// Slot is the replication slot to use there; empty for none.
	Slot string
}

// A Condition says whether a data directory can be used.
type Condition uint8

// The conditions of a data directory.
const (
	Empty Condition = iota
	Intact
	// Broken: a rewind was interrupted or came out wrong. It must never start.
	Broken
)

// Data is what a data directory holds.
type Data struct {
	Condition Condition
	// ID is the directory's identity. A clone gets a new one.
	ID       string
	SystemID string
	// Standby says that it is set to start as one.
	Standby bool
	// History is that of the newest timeline it has a history file for, which
	// its WAL may not have reached. The files do not name creators.
	History wal.History
	// HasOld says that the data which a clone replaced is still kept.
	HasOld bool

	// The rest is known only of a stopped or a drained server.

	// End is where its last whole record ends.
	End wal.Position
	// Torn says that after End comes the first part of a record that runs on
	// into a later segment.
	Torn bool
	// Applied is how far the data files may reflect the WAL, so that WAL up
	// to here cannot be taken back: the minimum recovery point of a cleanly
	// stopped standby, and End in every other case.
	Applied wal.Position
	// Clean says that it was shut down cleanly.
	Clean bool
	// Restoring says that it has a backup_label: fresh from a clone or a
	// rewind, it is not consistent until it has replayed more WAL.
	Restoring bool
}

// A Slot is a physical replication slot that a node keeps for another member.
type Slot struct {
	Member string `json:"member"`
	// Needs is the oldest WAL that the member may still ask for; zero if unknown.
	Needs wal.LSN `json:"needs,omitempty"`
	// Absent members get no new slot, though one that exists is kept.
	Absent bool `json:"absent,omitempty"`
	// Unwanted says that the member does not stream, and needs no slot.
	Unwanted bool `json:"unwanted,omitempty"`
}
