// Package rewind turns a data directory into one that can follow a given
// primary, by the cheapest safe way.
//
// It does not choose that primary or talk to etcd, and it destroys nothing
// that only this node holds. When a way cannot work it says why, and the
// caller decides what to try next.
package rewind

import (
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A Way is how a data directory comes to follow a source.
type Way uint8

// The ways, cheapest first.
const (
	Follow Way = iota
	Trim
	Rewind
	Clone
	// Wait: nothing can be done yet, or nothing may be.
	Wait
)

// A Source is the primary to follow.
type Source struct {
	SystemID string
	History  wal.History
	// Checkpointed says that its control file shows its newest timeline.
	Checkpointed bool
}

// A Verdict is a way and the reason for it, in plain words.
type Verdict struct {
	Way    Way
	Reason string
	// Fork is the last position that the two have in common.
	Fork wal.Position
}

// Judge picks the cheapest safe way for local to follow source.
func Judge(local pgstate.Data, source Source, useRewind bool) Verdict {
	return Verdict{Way: Wait}
}
