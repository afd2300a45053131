package api

import (
	"cmp"
	"encoding/json"
	"net/url"
	"strconv"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// Cluster is the body of /cluster.
type Cluster struct {
	Members []Member `json:"members"`
	Scope   string   `json:"scope"`
	Paused  bool     `json:"pause,omitempty"`
}

// A Role is a member's place in the cluster.
type Role string

// The roles in /cluster.
const (
	RoleLeader        Role = "leader"
	RoleSyncStandby   Role = "sync_standby"
	RoleQuorumStandby Role = "quorum_standby"
	RoleReplica       Role = "replica"
)

// A Member is one entry of a Cluster. The leader has no positions or lags.
type Member struct {
	Name       string         `json:"name"`
	Role       Role           `json:"role"`
	State      string         `json:"state"`
	APIURL     string         `json:"api_url"`
	Host       string         `json:"host,omitempty"`
	Port       int            `json:"port,omitempty"`
	Timeline   wal.Timeline   `json:"timeline,omitempty"`
	Tags       map[string]any `json:"tags,omitempty"`
	LSN        string         `json:"lsn,omitempty"`
	ReceiveLSN string         `json:"receive_lsn,omitempty"`
	ReplayLSN  string         `json:"replay_lsn,omitempty"`
	Lag        *ByteLag       `json:"lag,omitempty"`
	ReceiveLag *ByteLag       `json:"receive_lag,omitempty"`
	ReplayLag  *ByteLag       `json:"replay_lag,omitempty"`
	LagSeconds *float64       `json:"lag_seconds,omitempty"`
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
	for _, m := range view.Members {
		member := Member{
			Name: m.Name, Role: RoleLeader, State: cmp.Or(m.ReplicationState, string(m.State)),
			APIURL: m.APIURL, Timeline: m.Timeline, Tags: m.Tags,
		}
		if conn, err := url.Parse(m.ConnURL); err == nil && conn.Host != "" {
			member.Host = conn.Hostname()
			member.Port, _ = strconv.Atoi(cmp.Or(conn.Port(), "5432")) // url.Parse admits only digits
		}
		if m.Name != view.Leader {
			member.Role = standbyRole(view, m.Name)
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

func standbyRole(view *cluster.View, name string) Role {
	switch {
	case view == nil || view.Record == nil || !view.Record.Quorum.Lists(name):
		return RoleReplica
	case view.Record.Mode == cluster.SyncOn:
		return RoleSyncStandby
	case view.Record.Mode == cluster.SyncQuorum:
		return RoleQuorumStandby
	default:
		return RoleReplica
	}
}
