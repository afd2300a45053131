package api

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// Cluster is the body of /cluster.
type Cluster struct {
	Members             []Member             `json:"members"`
	Scope               string               `json:"scope"`
	Paused              bool                 `json:"pause,omitempty"`
	ScheduledSwitchover *ScheduledSwitchover `json:"scheduled_switchover,omitempty"`
}

// A ScheduledSwitchover waits in etcd for its time.
type ScheduledSwitchover struct {
	At   string `json:"at"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

// A Role is a member's place in the cluster.
type Role string

// The roles in /cluster.
const (
	RoleLeader        Role = "leader"
	RoleStandbyLeader Role = "standby_leader"
	RoleSyncStandby   Role = "sync_standby"
	RoleQuorumStandby Role = "quorum_standby"
	RoleReplica       Role = "replica"
)

// A Member is one entry of a Cluster. The leader has no positions or lags.
type Member struct {
	Name     string         `json:"name"`
	Role     Role           `json:"role"`
	State    string         `json:"state"`
	APIURL   string         `json:"api_url"`
	Host     string         `json:"host,omitempty"`
	Port     int            `json:"port,omitempty"`
	Timeline wal.Timeline   `json:"timeline,omitempty"`
	Tags     map[string]any `json:"tags,omitempty"`
	Restarts
	LSN        string   `json:"lsn,omitempty"`
	ReceiveLSN string   `json:"receive_lsn,omitempty"`
	ReplayLSN  string   `json:"replay_lsn,omitempty"`
	Lag        *ByteLag `json:"lag,omitempty"`
	ReceiveLag *ByteLag `json:"receive_lag,omitempty"`
	ReplayLag  *ByteLag `json:"replay_lag,omitempty"`
	LagSeconds *float64 `json:"lag_seconds,omitempty"`
	// Doing is empty for a member in its steady state.
	Doing    string            `json:"doing,omitempty"`
	Progress *cluster.Progress `json:"progress,omitempty"`
}

// Unknown stands for a position or a lag that nobody can tell.
const Unknown = "unknown"

// A ByteLag is encoded as a number, or as "unknown".
type ByteLag struct {
	Bytes uint64
	Known bool
}

// MarshalJSON implements json.Marshaler.
func (l ByteLag) MarshalJSON() ([]byte, error) {
	if !l.Known {
		return json.Marshal(Unknown)
	}
	return json.Marshal(l.Bytes)
}

// UnmarshalJSON implements json.Unmarshaler.
func (l *ByteLag) UnmarshalJSON(data []byte) error {
	*l = ByteLag{Known: string(data) != strconv.Quote(Unknown)}
	if !l.Known {
		return nil
	}
	return json.Unmarshal(data, &l.Bytes)
}

// DescribeCluster builds the /cluster document.
func DescribeCluster(scope string, view *cluster.View) Cluster {
	doc := Cluster{Members: []Member{}, Scope: scope, Paused: view.Settings.Paused}
	if h := view.Handover; !h.At.IsZero() {
		doc.ScheduledSwitchover = &ScheduledSwitchover{At: h.At.Format(ScheduleFormat), From: h.Leader, To: h.Candidate}
	}
	for _, m := range view.Members {
		member := Member{
			Name: m.Name, Role: roleOf(view, m.Name), State: cmp.Or(m.ReplicationState, string(m.State)),
			APIURL: m.APIURL, Timeline: m.Timeline, Tags: m.Tags, Restarts: restartsOf(m),
		}
		if conn, err := url.Parse(m.ConnURL); err == nil && conn.Host != "" {
			member.Host = conn.Hostname()
			member.Port, _ = strconv.Atoi(cmp.Or(conn.Port(), "5432")) // url.Parse admits only digits
		}
		if m.Name != view.Leader {
			member.describeLag(m, view)
		}
		if m.Agent != nil {
			member.Progress = m.Agent.Progress
			if !m.Agent.Settled {
				member.Doing = m.Agent.Doing
			}
		}
		doc.Members = append(doc.Members, member)
	}
	return doc
}

func (member *Member) describeLag(m cluster.Member, view *cluster.View) {
	member.LSN, member.ReceiveLSN, member.ReplayLSN = position(m.Location), position(m.Received), position(m.Replayed)
	switch {
	case m.Agent == nil:
		// Patroni does not measure its own lag, so compare published positions.
		behind := func(at wal.LSN) *ByteLag {
			return &ByteLag{Bytes: at.Behind(view.Optime), Known: at != 0 && view.Optime != 0}
		}
		member.Lag, member.ReceiveLag, member.ReplayLag = behind(m.Location), behind(m.Received), behind(m.Replayed)
	case m.Agent.Lag == nil:
		member.Lag, member.ReceiveLag, member.ReplayLag = &ByteLag{}, &ByteLag{}, &ByteLag{}
	default:
		member.ReceiveLag = &ByteLag{Bytes: m.Agent.Lag.ReceiveBytes, Known: true}
		member.ReplayLag = &ByteLag{Bytes: m.Agent.Lag.ReplayBytes, Known: true}
		member.Lag, member.LagSeconds = member.ReceiveLag, new(max(m.Agent.Lag.Seconds, 0))
	}
}

func position(lsn wal.LSN) string {
	if lsn == 0 {
		return Unknown
	}
	return lsn.String()
}

func roleOf(view *cluster.View, name string) Role {
	switch {
	case name != view.Leader:
		return standbyRole(view, name)
	case view.Settings.Remote.On:
		return RoleStandbyLeader
	}
	return RoleLeader
}

func standbyRole(view *cluster.View, name string) Role {
	if view == nil {
		return RoleReplica
	}
	// The record only trails what a Patroni leader writes.
	mode, listed := view.Settings.Mode, slices.ContainsFunc(view.Patroni.Standbys, func(s string) bool { return strings.EqualFold(s, name) })
	if view.Record != nil && !view.RunsPatroni(view.Leader) {
		mode, listed = view.Record.Mode, view.Record.Quorum.Lists(name)
	}
	switch {
	case listed && mode == cluster.SyncOn:
		return RoleSyncStandby
	case listed && mode == cluster.SyncQuorum:
		return RoleQuorumStandby
	}
	return RoleReplica
}

func (s *server) serveCluster(w http.ResponseWriter, _ *http.Request) {
	if snapshot := s.node.Snapshot(); snapshot.View != nil {
		writeDocument(w, DescribeCluster(snapshot.Scope, snapshot.View))
	} else {
		writeError(w, errNoView)
	}
}
