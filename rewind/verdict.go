// Package rewind turns a data directory into one that can follow a given
// primary, by the cheapest safe way.
//
// It does not choose that primary or talk to etcd, and it destroys nothing
// that only this node holds. When a way cannot work it says why, and the
// caller decides what to try next.
package rewind

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// ErrCannotRewind marks a failure that another try would repeat.
var ErrCannotRewind = errors.New("cannot rewind")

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
	// Flushed is set only by Identify.
	Flushed wal.LSN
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
	switch {
	case local.Condition == pgstate.Empty:
		return Verdict{Way: Clone, Reason: "the data directory is empty"}
	case local.SystemID != "" && source.SystemID != "" && local.SystemID != source.SystemID:
		return Verdict{Way: Wait, Reason: fmt.Sprintf("the data directory belongs to database system %s and the leader to %s; "+
			"correct data_dir or scope, or move this data away to have the leader cloned", local.SystemID, source.SystemID)}
	case local.Condition == pgstate.Broken:
		return Verdict{Way: Clone, Reason: "a rewind or a restore left the data directory unusable"}
	case source.SystemID == "" || len(source.History) == 0:
		return Verdict{Way: Wait, Reason: "the leader's history is not known yet"}
	case local.End.Timeline == 0:
		return Verdict{Way: Wait, Reason: "the end of the local WAL is not known yet"}
	}

	end := local.End
	if local.Applied.LSN > end.LSN {
		end = local.Applied
	}
	fork, twin := findFork(local.History, end, source.History)
	diverged := local.Applied.LSN > fork.LSN
	foreignFile := sharedBranches(local.History, source.History) < len(local.History)
	verdict := func(way Way, reason string) Verdict { return Verdict{Way: way, Reason: reason, Fork: fork} }

	switch {
	case fork.Timeline == 0:
		return verdict(Clone, "it shares no timeline with the leader")
	case local.Restoring && fork != end:
		return verdict(Clone, "it is an unfinished copy of a history that the leader left at "+fork.String())
	case diverged && twin:
		return verdict(Clone, "another promotion gave its timeline a number that the leader's history also has, "+
			"which pg_rewind cannot tell apart")
	case diverged && !useRewind:
		return verdict(Clone, "it went past the fork at "+fork.String()+", and use_pg_rewind is off")
	case diverged && !source.Checkpointed:
		return verdict(Wait, "it went past the fork at "+fork.String()+"; a rewind needs the leader's first checkpoint")
	case diverged:
		return verdict(Rewind, "it went past the fork at "+fork.String())
	case fork != end:
		return verdict(Trim, "it holds WAL past the fork at "+fork.String()+", but has applied none of it")
	case foreignFile:
		return verdict(Trim, "it has the history file of a timeline that the leader is not on")
	case local.Torn && !local.Restoring && end.Timeline != source.History.Tip().Timeline:
		return verdict(Trim, "it holds the first part of a record that the leader's timeline may never finish")
	}
	return verdict(Follow, "its WAL lies on the leader's history")
}

// findFork returns the last position on the way to end that source shares: end
// itself if source contains it, and zero if they share nothing. twin says that
// the way leads through a timeline whose number source has from another promotion.
func findFork(local wal.History, end wal.Position, source wal.History) (fork wal.Position, twin bool) {
	lineage := upTo(local, end.Timeline)
	if lineage == nil {
		// The newest history file is of a side branch, so only the number is known.
		lineage = upTo(source, end.Timeline)
	}
	if lineage == nil {
		// It forked at an unknown place; only the first timeline's start is certain.
		return wal.Position{Timeline: source[0].Timeline}, false
	}
	shared := sharedBranches(lineage, source)
	if shared == 0 {
		return wal.Position{}, false
	}
	twin = slices.ContainsFunc(lineage[shared:], func(b wal.Branch) bool { return source.Find(b.Timeline).Timeline != 0 })
	last := min(end.LSN, branchEnd(lineage, shared-1), branchEnd(source, shared-1))
	return wal.Position{Timeline: lineage[shared-1].Timeline, LSN: last}, twin
}

// upTo returns the history of one of h's timelines, or nil.
func upTo(h wal.History, timeline wal.Timeline) wal.History {
	if i := slices.IndexFunc(h, func(b wal.Branch) bool { return b.Timeline == timeline }); i >= 0 {
		return h[:i+1]
	}
	return nil
}

func sharedBranches(a, b wal.History) int {
	n := 0
	for n < len(a) && n < len(b) && a[n].Same(b[n]) {
		n++
	}
	return n
}

// branchEnd returns where a history leaves its i-th branch.
func branchEnd(h wal.History, i int) wal.LSN {
	if i+1 < len(h) {
		return h[i+1].Begin
	}
	return math.MaxUint64
}
