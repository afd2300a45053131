package cluster

import (
	"encoding/json"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/pgbaton/pgbaton/internal/wal"
)

// A SlotReport is what one member has of the cluster's logical slots. It is immutable.
type SlotReport struct {
	// Timeline is the one that the member was on. It is zero if the slots could not be read.
	Timeline wal.Timeline `json:"timeline,omitempty"`
	// Originals says that the member was the primary, so a slot that is not listed has been dropped.
	Originals bool `json:"originals,omitempty"`
	// Slots are sorted by name.
	Slots []SlotStatus `json:"slots,omitempty"`
}

// A SlotState says whether a logical slot would come through a failover.
type SlotState string

// The states of a slot. A primary's is ready if standbys can copy it.
const (
	SlotReady   SlotState = "ready"
	SlotUnready SlotState = "unready"
	// SlotLost says that the primary has no usable slot of the name.
	SlotLost SlotState = "lost"
)

// A SlotStatus is one logical slot on one member.
type SlotStatus struct {
	Name     string    `json:"name"`
	Database string    `json:"database"`
	Plugin   string    `json:"plugin"`
	TwoPhase bool      `json:"two_phase,omitempty"`
	State    SlotState `json:"state"`
	// Absent says that a lost slot is not on the primary at all, rather than invalidated there.
	Absent bool `json:"absent,omitempty"`
	// Problem is why it is not ready, with the remedy if it needs one.
	Problem string `json:"problem,omitempty"`
	// Warning says that the last failover may have cost its consumer changes,
	// and ConsumerAhead that this is because the consumer had WAL which was lost.
	Warning       string `json:"warning,omitempty"`
	ConsumerAhead bool   `json:"consumer_ahead,omitempty"`
	// The rest is zero on a member that lacks the slot.
	Confirmed   wal.LSN `json:"confirmed_flush_lsn,omitempty"`
	Restart     wal.LSN `json:"restart_lsn,omitempty"`
	CatalogXmin uint32  `json:"catalog_xmin,omitempty"`
}

// UnmarshalJSON also reads the reports of releases that told of an absent slot only in words.
func (s *SlotStatus) UnmarshalJSON(data []byte) error {
	type fields SlotStatus
	err := json.Unmarshal(data, (*fields)(s))
	s.Absent = s.Absent || s.State == SlotLost && strings.HasPrefix(s.Problem, "this primary never had a copy of it")
	return err
}

// Retained returns how much WAL the slot keeps on a member whose WAL ends at end.
func (s SlotStatus) Retained(end wal.LSN) uint64 {
	if s.Restart == 0 {
		return 0
	}
	return s.Restart.Behind(end)
}

// List returns the slots of a report that may be nil.
func (r *SlotReport) List() []SlotStatus {
	if r == nil {
		return nil
	}
	return r.Slots
}

// Shape is a hash of all but the positions.
func (r *SlotReport) Shape() uint64 {
	if r == nil {
		return 0
	}
	var hash maphash.Hash
	hash.SetSeed(shapeSeed)
	maphash.WriteComparable(&hash, r.Timeline)
	maphash.WriteComparable(&hash, r.Originals)
	for _, s := range r.Slots {
		s.Confirmed, s.Restart, s.CatalogXmin = 0, 0, 0
		maphash.WriteComparable(&hash, s)
	}
	return hash.Sum64()
}

var shapeSeed = maphash.MakeSeed()

// Find returns the named slot, or the zero one.
func (r *SlotReport) Find(name string) SlotStatus {
	if at := slices.IndexFunc(r.List(), func(s SlotStatus) bool { return s.Name == name }); at >= 0 {
		return r.Slots[at]
	}
	return SlotStatus{}
}

// Ready counts the slots that are ready.
func (r *SlotReport) Ready() (count int) {
	for _, s := range r.List() {
		if s.State == SlotReady {
			count++
		}
	}
	return count
}

// AtRisk returns those of a primary's slots that would not come whole through a
// failover to the member with copies, each with the reason as its Problem.
func (r *SlotReport) AtRisk(copies *SlotReport) (risks []SlotStatus) {
	for _, s := range r.List() {
		if s.State == SlotLost {
			continue
		}
		switch c := copies.Find(s.Name); {
		case s.State == SlotUnready:
		case c.State == SlotUnready:
			s.Problem = c.Problem
		case c.State != SlotReady || c.Database != s.Database || c.Plugin != s.Plugin || c.TwoPhase != s.TwoPhase:
			s.Problem = "it has not been copied yet"
		default:
			continue
		}
		s.State = SlotUnready
		risks = append(risks, s)
	}
	return risks
}

// SlotReport returns nil for a member that has published none, as one that runs Patroni.
func (m *Member) SlotReport() *SlotReport {
	if m == nil || m.Agent == nil {
		return nil
	}
	return m.Agent.Slots
}

// A SubscriptionStatus says whether a subscription on the primary would come through a failover.
type SubscriptionStatus struct {
	Name     string `json:"name"`
	Database string `json:"database"`
	// Safe says that its publisher hears of a commit only once a quorum has it.
	Safe bool `json:"safe"`
	// Problem is why it is not safe, with the remedy if it needs one.
	Problem string `json:"problem,omitempty"`
}
