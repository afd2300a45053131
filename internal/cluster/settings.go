package cluster

import "time"

// A SyncMode says when a commit is acknowledged.
type SyncMode string

// The values of synchronous_mode.
const (
	SyncOff    SyncMode = "off"
	SyncOn     SyncMode = "on"
	SyncQuorum SyncMode = "quorum"
)

// Settings are the part of the dynamic configuration that the rules depend on,
// with defaults filled in.
type Settings struct {
	TTL             time.Duration
	LoopWait        time.Duration
	FailoverTimeout time.Duration
	// PrimaryHangTimeout is how long a primary may stand still.
	PrimaryHangTimeout time.Duration
	// PrimaryStartTimeout is how long a crashed primary gets to restart, if
	// PrimaryStartTimeoutSet.
	PrimaryStartTimeout    time.Duration
	PrimaryStartTimeoutSet bool
	// StandbyStallTimeout is how long a standby's replay may stand still.
	StandbyStallTimeout  time.Duration
	MemberSlotsTTL       time.Duration
	MaximumLagOnFailover uint64
	Mode                 SyncMode
	Strict               bool
	// SyncNodeCount is how many standbys acknowledge; zero leaves it to the mode.
	SyncNodeCount int
	Paused        bool
	UseSlots      bool
	UseRewind     bool
	Failsafe      bool
	// SyncSubscriptions lets the agent make subscriptions wait for standbys.
	SyncSubscriptions bool
	// Each of these is off at zero.
	PrimaryStopTimeout   time.Duration
	PrimaryRaceBackoff   time.Duration
	MaximumLagOnSyncNode uint64
	MaxTimelinesHistory  int
	// Remote is zero unless this is a standby cluster, and then Mode is SyncOff.
	Remote Remote
}

// A Remote is the server that a standby cluster follows.
type Remote struct {
	On bool
	// ConnURL may list several hosts. It is empty if WAL comes only from the archive.
	ConnURL string
	Slot    string
}

// LongestFailoverTimeout is the longest promise that a member makes.
const LongestFailoverTimeout = time.Hour

// DefaultSettings returns the settings of a cluster created with none given.
func DefaultSettings() Settings {
	return Settings{
		TTL:                  30 * time.Second,
		LoopWait:             10 * time.Second,
		FailoverTimeout:      2 * time.Second,
		PrimaryHangTimeout:   10 * time.Second,
		PrimaryStartTimeout:  300 * time.Second,
		StandbyStallTimeout:  10 * time.Second,
		MemberSlotsTTL:       30 * time.Minute,
		MaximumLagOnFailover: 1 << 20,
		Mode:                 SyncQuorum,
		UseSlots:             true,
		UseRewind:            true,
		SyncSubscriptions:    true,
	}
}
