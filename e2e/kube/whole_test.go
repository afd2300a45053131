//go:build kubernetes

package kube_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pgbaton/pgbaton/e2e/kube"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// servers are the components whose pods stay.
const servers = "postgresql,etcd,proxy"

// whole returns an error unless every pod is ready, and every standby streams
// from the primary and votes.
func (r *release) whole() error {
	// One listing for all, or a pod made in between would be counted without being ready.
	pods := map[string][]pod{}
	for _, p := range r.pods(servers) {
		if !p.ready() {
			return fmt.Errorf("%s is not ready", p)
		}
		pods[p.component()] = append(pods[p.component()], p)
	}
	members := pods["postgresql"]
	if len(members) != r.replicas || len(pods["etcd"]) != 3 || len(pods["proxy"]) != 2 {
		return fmt.Errorf("the pods are %v", pods)
	}
	primary, err := r.reachedBy(r.readWrite.Load().(string))
	if err != nil {
		return err
	}
	return r.expect(primary.postgres(), strings.Join(names(members, primary), " "),
		`SELECT string_agg(application_name, ' ' ORDER BY application_name) FROM pg_stat_replication
		WHERE state = 'streaming' AND sync_state = 'quorum'`)
}

// neverRestarted fails if a container has crashed, or a probe has killed it.
// It excuses etcd, which exits if its peers are slow to answer when it joins.
func (r *release) neverRestarted() {
	r.t.Helper()
	for _, p := range r.pods("postgresql,proxy") {
		for _, container := range p.Status.ContainerStatuses {
			r.must(require(container.RestartCount == 0, "%s has restarted %d times", p, container.RestartCount))
		}
	}
}

// nothingStale returns an error if the record, a slot or synchronous_standby_names has a member that is gone.
func (r *release) nothingStale() error {
	members, primary := r.pods("postgresql"), r.primary()
	var record cluster.Record
	key := fmt.Sprintf("/%s/%s/pgbaton/record", kube.Namespace, r.object(""))
	r.must(json.Unmarshal([]byte(r.etcdctl("get", "--print-value-only", key)), &record))
	var known, voters, slots []string
	for _, member := range record.Members {
		known = append(known, member.Name)
	}
	for _, voter := range record.Quorum.Voters {
		voters = append(voters, voter.Name)
	}
	for _, name := range names(members) {
		slots = append(slots, pgstate.SlotName(name))
	}
	errs := []error{
		require(slices.Equal(known, names(members)), "the record's members are %v", known),
		require(slices.Equal(voters, names(members, primary)), "the record's voters are %v", voters),
		r.expect(primary.postgres(), strings.Join(voters, " "), `SELECT string_agg(name[1], ' ' ORDER BY name[1])
			FROM regexp_matches(current_setting('synchronous_standby_names'), '"([^"]+)"', 'g') name`),
	}
	for _, member := range members {
		errs = append(errs, r.expect(member.postgres(), "",
			"SELECT string_agg(slot_name, ' ') FROM pg_replication_slots WHERE slot_name::text <> ALL ($1::text[])", slots))
	}
	return errors.Join(errs...)
}

// etcdctl keeps trying, since a member that has just joined is healthy some seconds before it serves clients.
func (r *release) etcdctl(args ...string) (output string) {
	r.t.Helper()
	command := append([]string{"kubectl", "exec", r.object("-etcd-0"), "--container=etcd", "--", "etcdctl"}, args...)
	r.eventually(func() (err error) {
		output, err = r.Run(r.t.Context(), command...)
		return err
	})
	return output
}

func names(pods []pod, except ...pod) []string {
	var names []string
	for _, p := range pods {
		if !slices.ContainsFunc(except, func(e pod) bool { return e.String() == p.String() }) {
			names = append(names, p.String())
		}
	}
	return names
}
