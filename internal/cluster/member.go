package cluster

import "github.com/pgbaton/pgbaton/internal/wal"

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
	// Tags are the user's, published as given.
	Tags map[string]any `json:"tags,omitempty"`
	// Agent is nil for a member that runs Patroni.
	Agent *AgentStatus `json:"pgbaton,omitempty"`
}

// AgentStatus is what pgbaton adds to Patroni's member status.
type AgentStatus struct {
	Version string `json:"version"`
	// Doing is the member's present decision and its reason.
	Doing string `json:"doing"`
	// Settled says that Doing is the steady state, which needs no attention.
	Settled bool `json:"settled"`
	// Lag is nil unless the member is a standby that hears from the leader.
	Lag *Lag `json:"lag,omitempty"`
	// Progress is set during a clone or a rewind.
	Progress *Progress `json:"progress,omitempty"`
	// Goroutines shows a leak from outside. It is served, but not stored in etcd.
	Goroutines int `json:"goroutines,omitempty"`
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
)

// A State is what a member's PostgreSQL is doing, in Patroni's words.
type State string

// The states that pgbaton publishes.
const (
	StateInitializing    State = "initializing new cluster"
	StateCreatingReplica State = "creating replica"
	StateStarting        State = "starting"
	StateStartFailed     State = "start failed"
	StateRunning         State = "running"
	StateStopping        State = "stopping"
	StateStopped         State = "stopped"
)

// Tags are the member tags that the rules depend on, with defaults filled in.
type Tags struct {
	// FailoverPriority breaks ties in an election; at zero or less the member never leads.
	FailoverPriority int `json:"failover_priority"`
	// SyncPriority ranks would-be voters; at zero or less the member never is one.
	SyncPriority  int  `json:"sync_priority"`
	NoLoadBalance bool `json:"noloadbalance,omitempty"`
}
