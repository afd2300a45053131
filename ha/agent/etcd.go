package agent

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// watchEtcd feeds the loop with views, once it is sure that the name is ours.
func (a *agent) watchEtcd() {
	first := a.firstRead()
	if first == nil {
		return
	}
	if err := a.checkNameIsFree(first.View); err != nil {
		a.send(func() ha.Event {
			a.refusal = err
			return ha.Tick{}
		})
		return
	}
	a.store.Watch(a.ctx, func(snapshot *dcs.Snapshot) {
		a.send(func() ha.Event {
			a.etcdSeen = time.Now()
			return a.takeIn(snapshot)
		})
	})
}

func (a *agent) firstRead() *dcs.Snapshot {
	for told := false; a.ctx.Err() == nil; told = true {
		attempt, cancel := context.WithTimeout(a.ctx, etcdTimeout)
		snapshot, err := a.store.Read(attempt)
		if err == nil {
			cancel()
			return snapshot
		}
		if !told && a.ctx.Err() == nil {
			a.log.Error(err.Error() + "; still trying")
		}
		<-attempt.Done()
		cancel()
	}
	return nil
}

// takeIn runs in the loop. It applies what concerns the agent, and returns the view for the rules.
func (a *agent) takeIn(snapshot *dcs.Snapshot) ha.Event {
	// A primary keeps its name even while etcd has lost the record that says so.
	if a.Snapshot().Status.Role != cluster.RolePrimary {
		a.refusal = ha.CheckNameIsDistinct(cluster.Address{Name: a.options.Name, APIURL: a.options.APIURL}, snapshot.View)
	}
	for _, problem := range snapshot.Problems {
		if !slices.Contains(a.stored.Problems, problem) {
			a.log.Warn(problem)
		}
	}
	if dynamic := snapshot.Dynamic; len(dynamic.JSON) > 0 && dynamic != a.dynamic {
		changed := !bytes.Equal(dynamic.JSON, a.dynamic.JSON)
		a.dynamic = dynamic
		a.publisher.dynamic.Store(dynamic)
		if changed {
			for _, warning := range dynamic.Warnings {
				a.log.Warn(warning)
			}
			a.applyConfig()
		}
	}
	if snapshot.Secret != "" {
		a.secret.Store(&snapshot.Secret)
	}
	view := *snapshot.View
	view.Settings = a.Local().Settings(a.dynamic)
	a.stored = new(*snapshot)
	a.stored.View = &view
	a.publisher.lacksSecret.Store(snapshot.Secret == "")
	if a.secret.Load() != nil {
		a.peers.Keep(a.node.Peers())
	}
	return ha.Viewed{View: &view}
}

func (a *agent) keepLease() {
	a.store.KeepLease(a.ctx, func(id cluster.LeaseID, until mono.Instant) {
		a.send(func() ha.Event {
			if id != 0 {
				a.etcdSeen = time.Now()
			}
			a.publisher.lease.Store(int64(id))
			return ha.Leased{ID: id, Until: until}
		})
	})
}

func (a *agent) checkNameIsFree(view *cluster.View) error {
	other, exists := view.Member(a.Local().Name)
	if !exists || other.APIURL == a.Local().REST.URL {
		return nil
	}
	ctx, cancel := context.WithTimeout(a.ctx, time.Second)
	defer cancel()
	status, err := a.client(other.APIURL).Status(ctx)
	// The address may since have gone to another member. Patroni 3.0 does not tell its name.
	if err == nil && cmp.Or(status.Patroni.Name, other.Name) == other.Name && status.Patroni.Scope == a.Local().Scope {
		return fmt.Errorf("another agent is running as %q, at %s; nothing was changed: give this node a name of its own",
			a.Local().Name, other.APIURL)
	}
	return nil
}
