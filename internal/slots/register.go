package slots

import (
	"maps"
	"path/filepath"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/nodestate"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A register has the cluster's logical slots, by name. It outlives a rewind and
// a clone, so a new primary can tell that it lacks one.
type register map[string]record

type record struct {
	Kind     kind `json:"kind"`
	TwoPhase bool `json:"two_phase,omitempty"`
	// Held says that a slot of the name on this node is the cluster's, not one that a user made on a standby.
	Held bool `json:"held,omitempty"`
	// Staged says that a copy was begun and not finished.
	Staged bool `json:"staged,omitempty"`
	// OwnedOn is the timeline on which this node had the original, until a later primary lists the slot.
	OwnedOn wal.Timeline `json:"owned_on,omitempty"`
	// TwoPhaseBy is a position by which two_phase had been turned on, for a slot that began without.
	TwoPhaseBy    wal.LSN `json:"two_phase_by,omitempty"`
	Warning       string  `json:"warning,omitempty"`
	ConsumerAhead bool    `json:"consumer_ahead,omitempty"`
}

func registerFile(server *postgres.Server) nodestate.File[register] {
	return nodestate.File[register](filepath.Join(server.Dir().StateDir(), "logical-slots.json"))
}

func (r register) clone() register {
	clone := register{}
	maps.Copy(clone, r)
	return clone
}

// noting returns r with the slots that another primary lists.
func (r register) noting(originals *cluster.SlotReport) register {
	r = r.clone()
	for _, o := range originals.List() {
		was := r[o.Name]
		now := record{Kind: kind{logicalType, o.Database, o.Plugin}, TwoPhase: o.TwoPhase, Held: was.Held, Staged: was.Staged}
		if o.State == cluster.SlotLost {
			now.OwnedOn = was.OwnedOn
		}
		r[o.Name] = now
	}
	return r
}

// status describes the slot s, which may not exist. It is ready unless there is a problem.
func (r record) status(name string, s slot, problem string) cluster.SlotStatus {
	status := cluster.SlotStatus{
		Name: name, Database: r.Kind.Database, Plugin: r.Kind.Plugin, TwoPhase: r.TwoPhase,
		State: cluster.SlotReady, Problem: problem, Warning: r.Warning, ConsumerAhead: r.ConsumerAhead,
	}
	if problem != "" {
		status.State = cluster.SlotUnready
	}
	if s.kind == r.Kind && !s.lost {
		status.Confirmed, status.Restart, status.CatalogXmin = s.confirmed, s.restart, uint32(s.catalogXmin)
	}
	return status
}
