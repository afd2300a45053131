package slots

import (
	"errors"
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
	// ListedOn is the last timeline whose primary had the slot, and Owned says that this node was it.
	ListedOn wal.Timeline `json:"listed_on,omitempty"`
	Owned    bool         `json:"owned,omitempty"`
	// Flaw is why that primary said that no copy is ready.
	Flaw string `json:"flaw,omitempty"`
	// Dropped says that a user has dropped the original, and Evicted that the copy goes at the next start.
	Dropped bool `json:"dropped,omitempty"`
	Evicted bool `json:"evicted,omitempty"`
	// Inherited is the copy's state. A promoted node keeps it until the consumer resumes.
	Inherited cluster.SlotState `json:"inherited,omitempty"`
	// TwoPhaseBy is a position by which two_phase had been turned on, for a slot that began without.
	TwoPhaseBy    wal.LSN `json:"two_phase_by,omitempty"`
	Warning       string  `json:"warning,omitempty"`
	ConsumerAhead bool    `json:"consumer_ahead,omitempty"`
}

func registerFile(server *postgres.Server) nodestate.File[register] {
	return nodestate.File[register](filepath.Join(server.Dir().StateDir(), "logical-slots.json"))
}

// noting returns r with the slots that another primary lists.
func (r register) noting(originals *cluster.SlotReport) register {
	r = editable(r)
	for _, o := range originals.List() {
		now := r[o.Name]
		now.Kind, now.TwoPhase, now.Dropped = kind{logicalType, o.Database, o.Plugin}, o.TwoPhase, false
		now.TwoPhaseBy, now.Warning, now.ConsumerAhead = 0, "", false
		if now.ListedOn = originals.Timeline; o.State != cluster.SlotLost {
			now.Owned, now.Flaw = false, o.Problem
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

// Evict removes from a stopped server the copies that it would not let go of while it ran.
func Evict(server *postgres.Server) (err error) {
	known, _ := registerFile(server).Load() // the Keeper reports a failure
	for name, r := range known {
		if r.Evicted {
			err = errors.Join(err, eraseSlot(slotDir(server.Dir(), name)))
		}
	}
	return err
}
