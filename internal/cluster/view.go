package cluster

import (
	"time"

	"github.com/pgbaton/pgbaton/internal/wal"
)

// A View is the cluster's keys at one revision of etcd. It is immutable.
type View struct {
	// Store is etcd's cluster ID.
	Store   uint64
	Version Version
	// Leader is the name in the leader key, and LeaderLease that key's lease:
	// zero while the leader is armed. Version.Leader says whether it exists.
	Leader      string
	LeaderLease LeaseID
	// Record is nil if its key is absent or unreadable.
	Record *Record
	// SyncEdited says that /sync is not what was written with Record.
	SyncEdited bool
	// SystemID is the value of /initialize. It is empty while a member
	// bootstraps, and then InitializeLease is that member's lease.
	SystemID        string
	InitializeLease LeaseID
	// Settings come from /config; while that is absent or unreadable, they
	// are the last readable ones.
	Settings Settings
	// Members are the live member keys, sorted by name.
	Members []Member
	// Optime is the leader's last published flush position.
	Optime wal.LSN
	// Handover is the request in /failover; zero if there is none.
	Handover Handover
	Patroni  PatroniKeys
}

// PatroniKeys are what Patroni's own keys say, whoever wrote them.
type PatroniKeys struct {
	// Led says that a Patroni leader has written /status since the record was written.
	Led bool
	// Of Standbys, all but Quorum acknowledge the commits of SyncLeader.
	SyncLeader string
	Standbys   []string
	Quorum     int
	// Branch is the newest in /history, and Promoted the member that made it, if that is told.
	Branch   wal.Branch
	Promoted string
	// Failsafe are the names in /failsafe, sorted.
	Failsafe []string
}

// A Handover is a request for a switchover, or with no Leader for a failover.
type Handover struct {
	Leader, Candidate string
	// At is zero unless it is scheduled.
	At time.Time
	// Revision is that of the key.
	Revision int64
}

// KeyTaken reports whether the leader key was written apart from the record, as pgbaton never does.
func (v *View) KeyTaken() bool { return v.Version.Leader != 0 && v.Version.Leader != v.Version.Record }

// RunsPatroni reports whether a name's live member key is Patroni's.
func (v *View) RunsPatroni(name string) bool {
	member, live := v.Member(name)
	return live && member.Agent == nil
}

// Member returns the live member key of a name.
func (v *View) Member(name string) (*Member, bool) {
	for i := range v.Members {
		if v.Members[i].Name == name {
			return &v.Members[i], true
		}
	}
	return nil, false
}

// A Version is the modification revisions of the keys that decisions rest on;
// zero for an absent key. Every Write compares all of them and changes at
// least one, so once a different Version is seen no earlier Write can land.
type Version struct {
	Leader, Record, Sync, Config, Initialize int64
	// RecordText is the stored record itself, since a wiped etcd reuses revisions.
	RecordText string
}

// A LeaseID names an etcd lease.
type LeaseID int64

// A Write is one compare-and-swap. It does nothing unless etcd is at Base.
type Write struct {
	Kind WriteKind
	Base Version
	// Lease carries the key that Reserve or Lead puts; zero for none.
	Lease  LeaseID
	Record *Record
}

// A WriteKind says which keys a Write changes.
type WriteKind uint8

// The kinds of Write.
const (
	// Reserve puts an empty /initialize: the right to create the cluster.
	Reserve WriteKind = iota + 1
	// Lead puts the leader key, the record and /sync. It also restores
	// /initialize if that is absent, empty or wrong, and /config if absent.
	// The first of a term clears /failover.
	Lead
	// Resign puts the record and /sync, and unless it KeepsKey deletes the leader key. Where
	// Patroni may take part, it names the successor in /failover.
	Resign
	// Depose deletes the leader key.
	Depose
	// Witness puts the record alone.
	Witness
)
