package api

import (
	"encoding/json"
	"runtime"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// Status is the body of /patroni and of the health checks.
type Status struct {
	State            cluster.State `json:"state"`
	StartedAt        *string       `json:"postmaster_start_time,omitempty"`
	Role             cluster.Role  `json:"role"`
	ServerVersion    int           `json:"server_version,omitempty"`
	WAL              *WALStatus    `json:"xlog,omitempty"`
	Timeline         wal.Timeline  `json:"timeline,omitempty"`
	Replication      []Replication `json:"replication,omitempty"`
	ReplicationState string        `json:"replication_state,omitempty"`
	SyncStandby      bool          `json:"sync_standby,omitempty"`
	QuorumStandby    bool          `json:"quorum_standby,omitempty"`
	Paused           bool          `json:"pause,omitempty"`
	Unlocked         bool          `json:"cluster_unlocked,omitempty"`
	FailsafeActive   bool          `json:"failsafe_mode_is_active,omitempty"`
	// WatchdogFailed tells Patroni members not to yield to this one in an election.
	WatchdogFailed bool `json:"watchdog_failed,omitempty"`
	Restarts
	Tags     map[string]any `json:"tags,omitempty"`
	EtcdSeen int64          `json:"dcs_last_seen"`
	SystemID string         `json:"database_system_identifier,omitempty"`
	Patroni  Identity       `json:"patroni"`
	// Agent is nil for a member that runs Patroni.
	Agent *cluster.AgentStatus `json:"pgbaton,omitempty"`
}

// Restarts are those that a member needs, or has scheduled.
type Restarts struct {
	PendingRestart   bool                      `json:"pending_restart,omitempty"`
	PendingChanges   map[string]cluster.Change `json:"pending_restart_reason,omitempty"`
	ScheduledRestart *cluster.ScheduledRestart `json:"scheduled_restart,omitempty"`
}

func restartsOf(m cluster.Member) Restarts {
	return Restarts{PendingRestart: m.PendingRestart, PendingChanges: m.PendingChanges, ScheduledRestart: m.ScheduledRestart}
}

// Identity names a member, and the release of Patroni whose formats it speaks.
type Identity struct {
	Version string `json:"version"`
	Scope   string `json:"scope"`
	Name    string `json:"name"`
}

// WALStatus has a primary's Location, or else a standby's positions.
type WALStatus struct {
	Location wal.LSN `json:"location,omitempty"`
	*StandbyWAL
}

// StandbyWAL is how far a standby has got.
type StandbyWAL struct {
	Received   wal.LSN `json:"received_location"`
	Replayed   wal.LSN `json:"replayed_location"`
	ReplayedAt *string `json:"replayed_timestamp"`
	Paused     bool    `json:"paused"`
}

// Replication is a row of pg_stat_replication.
type Replication struct {
	User         string `json:"usename"`
	Name         string `json:"application_name"`
	ClientAddr   string `json:"client_addr"`
	State        string `json:"state"`
	SyncState    string `json:"sync_state"`
	SyncPriority int    `json:"sync_priority"`
}

type encodedStatus struct {
	of   *Snapshot
	body []byte
}

// statusBody encodes each snapshot once, however many health checks ask.
func (s *server) statusBody(snapshot *Snapshot) []byte {
	if cached := s.status.Load(); cached != nil && cached.of == snapshot {
		return cached.body
	}
	body, err := json.Marshal(describeStatus(snapshot))
	if err != nil {
		s.log.Error("cannot encode this member's status", "error", err)
	}
	s.status.Store(&encodedStatus{of: snapshot, body: body})
	return body
}

func describeStatus(s *Snapshot) Status {
	role := standbyRole(s.View, s.Member.Name)
	status := Status{
		State:            s.Status.State,
		Role:             s.Status.Role,
		ReplicationState: s.Member.ReplicationState,
		SyncStandby:      role == RoleSyncStandby,
		QuorumStandby:    role == RoleQuorumStandby,
		Paused:           s.settings().Paused,
		Unlocked:         s.View == nil || s.View.Leader == "",
		FailsafeActive:   s.Status.Failsafe,
		WatchdogFailed:   s.Status.CannotLead,
		Restarts:         restartsOf(s.Member),
		Tags:             s.Member.Tags,
		EtcdSeen:         max(s.EtcdSeen.Unix(), 0),
		SystemID:         s.Status.SystemID,
		Patroni:          Identity{Version: cluster.PatroniVersion, Scope: s.Scope, Name: s.Member.Name},
	}
	if s.Member.Agent != nil {
		agent := *s.Member.Agent
		agent.Lag, agent.Goroutines = nil, runtime.NumGoroutine()
		if s.Status.LagKnown {
			agent.Lag = &s.Status.Lag
		}
		status.Agent = &agent
	}
	pg := s.Status.Postgres
	switch pg.State {
	case pgstate.Primary:
		status.WAL = &WALStatus{Location: pg.Flushed}
	case pgstate.Standby:
		status.WAL = &WALStatus{StandbyWAL: &StandbyWAL{
			Received: pg.Received, Replayed: pg.Replayed,
			ReplayedAt: timestamp(pg.ReplayedAt), Paused: pg.Replay == pgstate.Paused,
		}}
	default:
		return status
	}
	status.StartedAt, status.ServerVersion, status.Timeline = timestamp(pg.StartedAt), pg.Version, pg.Timeline
	for _, sender := range pg.Senders {
		status.Replication = append(status.Replication, Replication{
			User: sender.User, Name: sender.Name, ClientAddr: sender.ClientAddr,
			State: sender.State, SyncState: sender.SyncState, SyncPriority: sender.SyncPriority,
		})
	}
	return status
}

func timestamp(t time.Time) *string {
	if t.IsZero() {
		return nil
	}
	return new(t.Format("2006-01-02 15:04:05.000000-07:00"))
}
