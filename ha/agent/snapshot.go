package agent

import (
	"cmp"
	"maps"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/version"
)

// takeSnapshot gives the REST server and the publisher the state after a step.
func (a *agent) takeSnapshot(decision ha.Decision, doing string) {
	snapshot := &api.Snapshot{
		Scope: a.Local().Scope, Status: a.node.Status(),
		View: a.stored.View, Stored: a.stored, EtcdSeen: a.etcdSeen, At: clock.Now(),
		Record: a.node.Record(), Superseded: make(chan struct{}),
	}
	snapshot.Member = a.member(&snapshot.Status, decision, doing)
	if old := a.snapshot.Swap(snapshot); old != nil {
		close(old.Superseded)
	}
	a.publisher.notice()
	for _, watcher := range a.watchers {
		watcher(snapshot)
	}
}

// member returns what the node's member key should say.
func (a *agent) member(status *ha.Status, decision ha.Decision, doing string) cluster.Member {
	local, postgres, seen := a.Local(), a.pgConfig.Load(), &status.Postgres
	member := cluster.Member{
		Name: local.Name, ConnURL: postgres.ConnURL, APIURL: local.REST.URL, ProxyURL: postgres.ProxyURL,
		State: status.State, Role: status.Role, Version: cluster.PatroniVersion, Tags: local.PublishedTags,
		Paused: a.dynamic.Settings.Paused, ScheduledRestart: a.scheduled.Load(),
		PendingRestart: len(seen.Pending) > 0, PendingChanges: seen.Pending,
		Agent: &cluster.AgentStatus{
			Version: version.String(), Doing: doing, Settled: decision.Mood == ha.Steady, Progress: a.progress.Load(),
			Unconfirmed: status.Role == cluster.RolePrimary && status.LeadsUntil != 0 && !status.Writable,
			Remedy:      decision.Remedy(local.Scope, local.Name), DataID: status.DataID, Outlook: a.node.Outlook(), Slots: status.Slots,
		},
	}
	if subscriptions := a.subscriptions.Load(); subscriptions != nil {
		member.Agent.Subscriptions = *subscriptions
	}
	if view := a.stored.View; status.Leaving && view != nil && view.RunsPatroni(view.Leader) {
		// That is how a standby asks Patroni to stop waiting for it.
		member.Tags = map[string]any{}
		maps.Copy(member.Tags, local.PublishedTags)
		member.Tags["nosync"], member.Tags["sync_priority"] = true, 0
	}
	switch seen.State {
	case pgstate.Primary:
		member.Location, member.Timeline = seen.Flushed, seen.Timeline
	case pgstate.Standby:
		member.Location, member.Received, member.Replayed = seen.Received, seen.Received, seen.Replayed
		member.Timeline = cmp.Or(seen.Timeline, status.History.Tip().Timeline)
		if seen.Streaming {
			member.ReplicationState = "streaming"
		} else if status.FromArchive {
			member.ReplicationState = "in archive recovery"
		}
	}
	if !status.Checkpointed {
		member.Checkpointed = new(false)
	}
	if status.LagKnown {
		member.Agent.Lag = &status.Lag
	}
	return member
}

func standing(s *api.Snapshot) ha.Standing {
	return ha.Standing{Member: &s.Member, Status: &s.Status, View: s.View, Published: s.Stored.Slots}
}

// A shapeMemo spares the loop from hashing the same report at every step.
type shapeMemo struct {
	report *cluster.SlotReport
	shape  uint64
}

func (m *shapeMemo) of(report *cluster.SlotReport) uint64 {
	if report != m.report {
		m.report, m.shape = report, report.Shape()
	}
	return m.shape
}

// Snapshot implements api.Node.
func (a *agent) Snapshot() *api.Snapshot { return a.snapshot.Load() }
