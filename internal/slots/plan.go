package slots

import (
	"slices"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// Ages, in transactions, of the xmin in an inactive slot.
const (
	// A primary leaves a younger one alone: its standby may be just reconnecting.
	staleXminAge = 100_000
	// An older one goes even if the slot's WAL goes with it.
	harmfulXminAge = 10_000_000
)

// A slot is a row of pg_replication_slots.
type slot struct {
	// foreign slots are logical or temporary, so not ours whatever their name.
	foreign bool
	// holder is the process using the slot; zero if it is inactive.
	holder  int
	stalled bool
	lost    bool
	restart wal.LSN
	hasXmin bool
	xminAge int64
	// kind is zero for a temporary slot.
	kind kind
	// confirmed is zero until a logical slot's creation has ended.
	confirmed   wal.LSN
	catalogXmin xid
	// failover and synced belong to PostgreSQL's own synchronisation, from 17 on.
	failover, synced bool
	twoPhase         bool
	// streams says that a WAL sender holds the logical slot, and resumedAt from where its consumer asked to be sent.
	streams   bool
	resumedAt wal.LSN
}

// position is what /status has for a slot; zero if it is of no use.
func (s slot) position() wal.LSN {
	switch {
	case s.lost:
		return 0
	case s.kind.logical():
		return s.confirmed
	}
	return s.restart
}

// A node is what the plan needs to know of the server.
type node struct {
	slots   map[string]slot
	standby bool
	// end is the end of WAL; redo is where a new slot would begin.
	end, redo                   wal.LSN
	segmentSize, keepSize, free uint64
	// permanent are the slots that outlive a member of the same name.
	permanent memory

	// oldest is where a standby's WAL begins.
	oldest            wal.LSN
	version, maxSlots int
	// logical, feedback and syncing are wal_level, hot_standby_feedback and sync_replication_slots.
	logical, feedback, syncing bool
	// receiver and syncWorker are processes; zero if they do not run.
	receiver, syncWorker int
}

func (n node) syncsSlots() bool { return n.version >= pgstate.SlotSyncVersion }

// losesTwoPhaseAt is true of the one version whose synchronisation leaves that field out.
func (n node) losesTwoPhaseAt() bool { return n.version/10000 == 17 }

type verb string

const (
	create    verb = "create"
	remove    verb = "drop"
	advance   verb = "advance"
	terminate verb = "terminate"
	warn      verb = "report"
	// The rest are only for logical slots. The first two take a restart.
	fetch       verb = "copy"
	evict       verb = "evict"
	protect     verb = "turn failover on for"
	synchronise verb = "synchronise"
)

// Why a slot is given up.
const (
	fillsDisk    = "it retains more WAL than the volume has free space"
	reservesNone = "it no longer reserves any WAL"
	holdsVacuum  = "its xmin holds back vacuum"
)

type step struct {
	verb verb
	slot string
	to   wal.LSN
	// warning is why WAL or rows that may be needed are given up, or what to report.
	warning string
}

func (n node) segment(lsn wal.LSN) uint64 { return uint64(lsn) / n.segmentSize }

func plan(n node, keep []pgstate.Slot, drop []string) []step {
	var steps []step
	var seen []string
	for _, want := range keep {
		if name := pgstate.SlotName(want.Member); !slices.Contains(seen, name) {
			seen = append(seen, name)
			steps = append(steps, planKept(n, name, want)...)
		}
	}
	for _, member := range drop {
		name := pgstate.SlotName(member)
		if s, exists := n.slots[name]; exists && !s.foreign && s.holder == 0 && !n.permanent[name].Held && !slices.Contains(seen, name) {
			seen = append(seen, name)
			steps = append(steps, step{verb: remove, slot: name})
		}
	}
	return steps
}

func planKept(n node, name string, want pgstate.Slot) []step {
	var created []step
	if !want.Absent {
		created = []step{{verb: create, slot: name}}
	}
	replaced := func(warning string) []step {
		return append([]step{{verb: remove, slot: name, warning: warning}}, created...)
	}
	expendable := !n.permanent[name].Held

	s, exists := n.slots[name]
	target := min(want.Needs, n.end)
	switch {
	case !exists:
		return created
	case s.foreign:
		return nil
	case s.holder != 0 && s.stalled && expendable && n.fillsDisk(s):
		return []step{{verb: terminate, slot: name, warning: fillsDisk}}
	case s.holder != 0:
		return nil
	case s.lost || s.restart == 0:
		return replaced(reservesNone)
	case expendable && n.holdsBackVacuum(s, want) && n.standby && s.xminAge < harmfulXminAge:
		return replaced("") // every former primary's has one, and no WAL goes with it
	case expendable && n.holdsBackVacuum(s, want):
		return replaced(holdsVacuum)
	case n.segment(target) > n.segment(s.restart):
		return []step{{verb: advance, slot: name, to: target}}
	case expendable && n.fillsDisk(s):
		return replaced(fillsDisk)
	}
	return nil
}

// fillsDisk is false of a slot that keeps only WAL which would be kept anyway.
func (n node) fillsDisk(s slot) bool {
	retained := s.restart.Behind(n.end)
	return s.restart != 0 && retained > n.free && retained > n.keepSize && n.segment(s.restart) < n.segment(n.redo)
}

func (n node) holdsBackVacuum(s slot, want pgstate.Slot) bool {
	keepsNeededWAL := !want.Absent && n.segment(n.redo) <= n.segment(max(s.restart, want.Needs))
	return s.hasXmin && (s.xminAge >= harmfulXminAge || keepsNeededWAL && (n.standby || s.xminAge >= staleXminAge))
}
