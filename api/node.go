package api

import (
	"context"
	"net/http"
	"time"

	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
)

// A Snapshot is what a node knew at one turn of its loop. It is immutable.
type Snapshot struct {
	Scope string
	// Member is this node as it would publish itself now.
	Member cluster.Member
	Status ha.Status
	// View is nil until etcd has answered.
	View *cluster.View
	// Stored is the rest of what etcd holds. It is never nil.
	Stored   *dcs.Snapshot
	EtcdSeen time.Time
	// At is the loop's last turn.
	At mono.Instant
	// Record is the newest that the node knows, whatever has become of etcd; nil if there is none.
	Record *cluster.Record
	// Superseded is closed once there is a newer snapshot.
	Superseded chan struct{}
}

func (s *Snapshot) settings() cluster.Settings {
	if s.View == nil {
		return cluster.DefaultSettings()
	}
	return s.View.Settings
}

// A Node is the agent behind a server. Its methods are called concurrently.
type Node interface {
	// Snapshot never returns nil.
	Snapshot() *Snapshot
	// Local is the configuration as last reloaded.
	Local() *config.Local
	// Secret is the cluster secret as last seen; empty until etcd has answered.
	Secret() string
	// Ask returns once it has an answer or ctx ends.
	Ask(ctx context.Context, request ha.Request) ha.Answer
	// Reload reads the local configuration again, and applies it unless it is wrong.
	Reload() error
	// ShowScheduledRestart sets what the member publishes; nil for nothing.
	ShowScheduledRestart(restart *cluster.ScheduledRestart)

	// These write to etcd, and have Snapshot show the result before they return.
	// PutConfig fails with config.ErrInvalid or dcs.ErrChanged.
	PutConfig(ctx context.Context, config []byte, revision int64) error
	RequestHandover(ctx context.Context, handover cluster.Handover) (cluster.Handover, error)
	ClearHandover(ctx context.Context, handover cluster.Handover) error
}

var errNoView = failure(http.StatusServiceUnavailable, "This member has not heard from etcd yet; check its etcd settings, or ask another member")
