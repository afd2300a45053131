package agent

import (
	"cmp"
	"context"
	"errors"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/version"
)

// takeSnapshot gives the REST server and the publisher the state after a step.
func (a *agent) takeSnapshot(decision ha.Decision, doing string) {
	status := a.node.Status()
	seen := &status.Postgres
	member := cluster.Member{
		Name: a.local.Name, ConnURL: a.pgConfig.Load().ConnURL, APIURL: a.local.REST.URL,
		State: status.State, Role: status.Role, Version: cluster.PatroniVersion, Tags: a.local.PublishedTags,
		Paused: a.dynamic.Settings.Paused,
		Agent: &cluster.AgentStatus{
			Version: version.String(), Doing: doing, Settled: decision.Mood == ha.Steady, Progress: a.progress.Load(),
		},
	}
	switch seen.State {
	case pgstate.Primary:
		member.Location, member.Timeline = seen.Flushed, seen.Timeline
	case pgstate.Standby:
		member.Location, member.Received, member.Replayed = seen.Received, seen.Received, seen.Replayed
		member.Timeline = cmp.Or(seen.Timeline, status.History.Tip().Timeline)
		if seen.Streaming {
			member.ReplicationState = "streaming"
		}
	}
	if !status.Checkpointed {
		member.Checkpointed = new(false)
	}
	if status.LagKnown {
		member.Agent.Lag = &status.Lag
	}
	a.snapshot.Store(&api.Snapshot{
		Scope: a.local.Scope, Member: member, Status: status,
		View: a.stored.View, History: a.stored.History, EtcdSeen: a.etcdSeen, At: clock.Now(),
	})
	a.publisher.notice()
}

// Snapshot implements api.Node.
func (a *agent) Snapshot() *api.Snapshot { return a.snapshot.Load() }

// Credential implements api.Node.
func (a *agent) Credential() config.Credential {
	secret := a.secret.Load()
	if a.local.REST.Auth != (config.Credential{}) || secret == nil {
		return a.local.REST.Auth
	}
	return api.SecretCredential(*secret)
}

// Switchover implements api.Node.
func (a *agent) Switchover(ctx context.Context, candidate string) ha.Answer {
	answer := make(chan ha.Answer, 1)
	a.send(func() ha.Event {
		a.requests++
		a.answers[a.requests] = answer
		return ha.SwitchoverAsked{ID: a.requests, Candidate: candidate}
	})
	select {
	case result := <-answer:
		return result
	case <-ctx.Done():
	case <-a.ctx.Done():
	}
	return ha.Answer{Err: errors.New("status unknown: the handover has not ended yet; see `pgbatonctl list`")}
}
