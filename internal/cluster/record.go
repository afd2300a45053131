// Package cluster has the typed form of what members share through etcd. It
// does no I/O: package dcs stores these values and package ha reasons on them.
package cluster

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/wal"
)

// A Record says who leads and who holds its commits. It is rewritten, together
// with Patroni's /sync key, by every change of leadership or voters, so a
// compare-and-swap on it orders them all. A stored Record is immutable.
type Record struct {
	// Generation rises with every write, and carries on across a wiped etcd.
	Generation uint64 `json:"generation"`
	// Term is the generation at which Leader took over.
	Term uint64 `json:"term"`
	// Writer is the run of the agent that wrote this generation.
	Writer uint64 `json:"writer"`
	// Store is the ID of the etcd cluster that this was written to. Found in
	// another one, the record came from a snapshot and may be out of date.
	Store    uint64 `json:"etcd_cluster_id"`
	SystemID string `json:"system_id"`
	Kind     Kind   `json:"kind,omitempty"`
	// Leader holds every acknowledged commit, even after it has stopped.
	Leader Voter `json:"leader"`
	// Branch is the newest timeline known to have been written.
	Branch wal.Branch `json:"branch"`
	Mode   SyncMode   `json:"mode"`
	Quorum Quorum     `json:"quorum"`
	// Hold bars an election for this long after the record is first seen. It
	// stands in for the voters' promises while they cannot give any.
	Hold time.Duration `json:"hold_ns,omitempty"`
	// Paused says that the leader runs with no deadline at all.
	Paused bool `json:"paused,omitempty"`
	// Release is set once the leader's PostgreSQL has stopped.
	Release *Release `json:"release,omitempty"`
	// Members are all those the cluster knows, the leader and recent
	// absentees included, sorted by name.
	Members []Address `json:"members"`
	// Failsafe is set in failsafe_mode. The leader may run without etcd while
	// all of these members promise, so no other may take over. It is sorted.
	Failsafe []string `json:"failsafe,omitempty"`
}

// A Kind says who leads a cluster, and beside whom. Under all but Native the
// leader key is on a lease, and the lease is the leader's authority.
type Kind string

// The kinds of Record.
const (
	// Native: every member runs pgbaton, and the leader is a primary.
	Native Kind = ""
	// Mixed: pgbaton leads, and some member runs Patroni.
	Mixed Kind = "mixed"
	// UnderPatroni: Patroni leads, and the record is a copy of what its keys say.
	UnderPatroni Kind = "patroni"
	// StandbyCluster: the leader is a standby of a server elsewhere.
	StandbyCluster Kind = "standby"
)

// Mute reports whether the leader sends no heartbeats.
func (r *Record) Mute() bool { return r.Kind == UnderPatroni || r.Kind == StandbyCluster }

// KeepsKey reports whether a stopped leader holds on to the leader key while it
// restarts. Patroni members know of no other way to be told to wait.
func (r *Record) KeepsKey() bool {
	return r.Kind == Mixed && r.Release != nil && r.Release.Successor == r.Leader.Name && r.Release.Patience > 0
}

// OnLease reports whether the lease is all that stands between the leader and a successor.
func (r *Record) OnLease() bool { return r.Mode == SyncOff || r.Kind != Native }

// Check says why the rules could not reason on a record, if they could not.
func (r *Record) Check() error {
	switch q := r.Quorum; {
	case r.Leader.Name == "":
		return errors.New("it names no leader")
	case q.Acks < 0 || q.Acks > len(q.Voters):
		return fmt.Errorf("it asks for %d acknowledgements from %d voters", q.Acks, len(q.Voters))
	case r.Hold < 0 || r.Release != nil && r.Release.Patience < 0:
		return errors.New("it holds a negative duration")
	case !slices.Contains([]SyncMode{SyncOff, SyncOn, SyncQuorum}, r.Mode):
		return fmt.Errorf("its mode %q is unknown", r.Mode)
	case !slices.Contains([]Kind{Native, Mixed, UnderPatroni, StandbyCluster}, r.Kind):
		return fmt.Errorf("its kind %q is unknown", r.Kind)
	}
	previous := ""
	for _, voter := range r.Quorum.Voters {
		if voter.Name <= previous {
			return errors.New("its voters are not distinct names in order")
		}
		previous = voter.Name
	}
	return nil
}

// A Release is a stopped leader's word that nobody need wait for it.
type Release struct {
	Cause string `json:"cause"`
	// Successor, if set, is the only candidate until Patience has run out.
	Successor string        `json:"successor,omitempty"`
	Patience  time.Duration `json:"patience_ns,omitempty"`
	// Ordered says that an operator asked, so the election is held in a pause too.
	Ordered bool `json:"ordered,omitempty"`
	// End is the end of the leader's WAL if it shut down cleanly, else zero.
	End wal.LSN `json:"end,omitempty"`
}

// AwaitsEnd reports whether nobody may be elected without all of the leader's WAL, even asynchronously.
func (r *Release) AwaitsEnd() bool { return r != nil && r.End != 0 && r.Successor != "" }

// An Address says where a member's agent listens.
type Address struct {
	Name   string `json:"name"`
	APIURL string `json:"api_url"`
}
