package cluster

import (
	"time"

	"github.com/pgbaton/pgbaton/internal/wal"
)

// PatroniVersion is the release of Patroni whose formats pgbaton speaks.
// Patroni members read a member's version to tell what it supports.
const PatroniVersion = "4.1.4"

// A Member is the value of a member key, in Patroni's format.
type Member struct {
	Name    string `json:"-"`
	ConnURL string `json:"conn_url"`
	APIURL  string `json:"api_url"`
	State   State  `json:"state"`
	Role    Role   `json:"role"`
	Version string `json:"version"`
	// Location is the flush position of a primary, else the furthest received.
	Location         wal.LSN      `json:"xlog_location,omitempty"`
	Received         wal.LSN      `json:"receive_lsn,omitempty"`
	Replayed         wal.LSN      `json:"replay_lsn,omitempty"`
	ReplicationState string       `json:"replication_state,omitempty"`
	Timeline         wal.Timeline `json:"timeline,omitempty"`
	// Checkpointed points to false from a promotion until the checkpoint
	// after it, and is nil otherwise.
	Checkpointed *bool `json:"checkpoint_after_promote,omitempty"`
	Paused       bool  `json:"pause,omitempty"`

	ProxyURL         string            `json:"proxy_url,omitempty"`
	PendingRestart   bool              `json:"pending_restart,omitempty"`
	PendingChanges   map[string]Change `json:"pending_restart_reason,omitempty"`
	ScheduledRestart *ScheduledRestart `json:"scheduled_restart,omitempty"`
	// Tags are the user's, published as given.
	Tags map[string]any `json:"tags,omitempty"`
	// Agent is nil for a member that runs Patroni.
	Agent *AgentStatus `json:"pgbaton,omitempty"`
}

// A Change is a parameter that waits for a restart.
type Change struct {
	Old string `json:"old_value"`
	New string `json:"new_value"`
}

// A ScheduledRestart is a restart for later, with the conditions that it has.
type ScheduledRestart struct {
	Schedule string `json:"schedule"`
	// StartedAt is the start of the server that it is meant for.
	StartedAt   string `json:"postmaster_start_time,omitempty"`
	Role        Role   `json:"role,omitempty"`
	Version     string `json:"postgres_version,omitempty"`
	OnlyPending bool   `json:"restart_pending,omitempty"`
}

// AgentStatus is what pgbaton adds to Patroni's member status.
type AgentStatus struct {
	Version string `json:"version"`
	// Doing is the member's present decision and its reason.
	Doing string `json:"doing"`
	// Settled says that Doing is the steady state, which needs no attention.
	Settled bool `json:"settled"`
	// Unconfirmed says that it leads, but is not to be written to yet.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// Remedy is the command that would end the member's wait, if there is one.
	Remedy string `json:"remedy,omitempty"`
	DataID string `json:"data_id,omitempty"`
	// Outlook is set by the leader.
	Outlook *Outlook `json:"outlook,omitempty"`
	// Lag is nil unless the member is a standby that hears from the leader.
	Lag *Lag `json:"lag,omitempty"`
	// Progress is set during a clone or a rewind.
	Progress *Progress `json:"progress,omitempty"`
	// Slots are the logical ones. Subscriptions are set by the primary.
	Slots         *SlotReport          `json:"logical_slots,omitempty"`
	Subscriptions []SubscriptionStatus `json:"subscriptions,omitempty"`
	// Goroutines shows a leak from outside. It is served, but not stored in etcd.
	Goroutines int `json:"goroutines,omitempty"`
}

// An Outlook says what would happen if the leader were lost now.
type Outlook struct {
	// Successors are the members that would be first in line, joined by " or ";
	// empty if there would be no failover.
	Successors string `json:"successors,omitempty"`
	// Lossless says that the successor would have every acknowledged commit.
	Lossless bool `json:"lossless"`
	// Reason explains a failover that is impossible or could lose commits, and
	// Remedy is the command that would change that, if there is one.
	Reason string `json:"reason,omitempty"`
	Remedy string `json:"remedy,omitempty"`
}

// A Takeover tells how a leader came to lead.
type Takeover struct {
	Timeline wal.Timeline `json:"timeline"`
	From     string       `json:"from"`
	To       string       `json:"to"`
	Cause    string       `json:"cause"`
	// Planned is true of a switchover.
	Planned bool `json:"planned,omitempty"`
	// Took runs from when From was last known to take writes until To took them.
	Took time.Duration `json:"took_ns"`
}

// Takeovers counts all that pgbaton has made in a cluster, and has the latest, oldest first.
type Takeovers struct {
	Failovers   int        `json:"failovers"`
	Switchovers int        `json:"switchovers"`
	Latest      []Takeover `json:"latest"`
}

// Lag is how far a standby trails the leader, as the standby measures it.
type Lag struct {
	ReceiveBytes uint64  `json:"receive_bytes"`
	ReplayBytes  uint64  `json:"replay_bytes"`
	Seconds      float64 `json:"seconds"`
}

// Progress is how much of a copy is done, in bytes.
type Progress struct {
	Done  uint64 `json:"done_bytes"`
	Total uint64 `json:"total_bytes"`
}

// A Role is what a member is to the cluster, in Patroni's words.
type Role string

// The roles that pgbaton publishes.
const (
	RolePrimary       Role = "primary"
	RoleReplica       Role = "replica"
	RolePromoted      Role = "promoted"
	RoleDemoted       Role = "demoted"
	RoleUninitialized Role = "uninitialized"
	RoleStandbyLeader Role = "standby_leader"
	// RoleMaster is how Patroni said RolePrimary before release 4. It is only read.
	RoleMaster Role = "master"
)

// A State is what a member's PostgreSQL is doing, in Patroni's words.
type State string

// The states that pgbaton publishes.
const (
	StateInitializing    State = "initializing new cluster"
	StateCustomBootstrap State = "running custom bootstrap script"
	StateCreatingReplica State = "creating replica"
	StateStarting        State = "starting"
	StateStartFailed     State = "start failed"
	StateRunning         State = "running"
	StateRestarting      State = "restarting"
	StateStopping        State = "stopping"
	StateStopped         State = "stopped"
)

// Serves reports whether a member is in service as a leader, by its own account.
func (m *Member) Serves() bool {
	leads := m.Role == RolePrimary || m.Role == RoleMaster || m.Role == RoleStandbyLeader
	return leads && m.State == StateRunning && (m.Agent == nil || !m.Agent.Unconfirmed)
}
