package main

import (
	"context"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// A fault is done to a cluster whose primary is given. Every host is mended afterwards.
type fault func(ctx context.Context, l *lab.Lab, primary *lab.Host) error

// A scenario is one row of the table.
type scenario struct {
	name, title string
	fault       fault
	// target is the longest median gap that pgbaton may show.
	target time.Duration
	// dynamic are settings that only pgbaton has, so Patroni sits the scenario out.
	dynamic lab.Settings
	// etcdLeader puts etcd's leader on the primary's host; otherwise it is elsewhere.
	etcdLeader bool
	etcdFlags  []string
	// rideOut, if set, is how long the fault lasts, and the primary must stay.
	// Otherwise the fault lasts until another node takes writes.
	rideOut time.Duration
	// unaided makes the fault last on until writes have resumed.
	unaided bool
	// busy says that the gap is all work and no time-out, so another cluster on the machine would lengthen it.
	busy bool
}

func scenariosNamed(names ...string) []scenario {
	return slices.DeleteFunc(allScenarios(), func(s scenario) bool { return !slices.Contains(names, s.name) })
}

func allScenarios() []scenario {
	const ms = time.Millisecond
	hostFaults := []scenario{
		{name: "host-lost", title: "Primary's host lost", fault: onPrimary((*lab.Host).Lose)},
		{name: "host-frozen", title: "Primary's host frozen", fault: onPrimary((*lab.Host).Suspend)},
		{name: "host-cut", title: "Primary's host cut off", fault: onPrimary((*lab.Host).Isolate)},
	}
	var plain, quick, withEtcd []scenario
	for _, s := range hostFaults {
		plain = append(plain, scenario{name: s.name, title: s.title, fault: s.fault, target: 2200 * ms})
		quick = append(quick, scenario{name: s.name + "-quick", title: s.title + ", `failover_timeout: 0.5`",
			fault: s.fault, target: 700 * ms, dynamic: lab.Settings{"failover_timeout": 0.5}})
		withEtcd = append(withEtcd, scenario{name: s.name + "-etcd-leader", title: s.title + ", with the etcd leader",
			fault: s.fault, target: 2500 * ms, etcdLeader: true})
	}
	return slices.Concat([]scenario{
		{name: "switchover", title: "Switchover", target: 200 * ms, fault: switchover, busy: true},
		{name: "postgres-killed", title: "PostgreSQL killed", target: 200 * ms, fault: kill(lab.PostgreSQL), busy: true},
	}, plain, quick, withEtcd, []scenario{
		{name: "host-lost-etcd-pre-vote", title: "Primary's host lost, with the etcd leader, `--pre-vote`", target: 2500 * ms,
			fault: onPrimary((*lab.Host).Lose), etcdLeader: true, etcdFlags: []string{"--pre-vote"}},
		{name: "agent-killed", title: "Every agent process on the primary killed", target: 2200 * ms, fault: kill(lab.Agent, lab.Guard)},
		{name: "agent-frozen", title: "Primary's agent frozen", target: 2200 * ms, fault: freeze(lab.Agent)},
		{name: "postgres-frozen", title: "PostgreSQL frozen", target: 10500 * ms, fault: freeze(lab.PostgreSQL)},
		{name: "etcd-down", title: "All of etcd down for 45 s", target: 200 * ms, fault: stopEtcd, rideOut: 45 * time.Second},
		{name: "standby-lost", title: "One standby lost", target: 200 * ms, fault: loseStandby, rideOut: 8 * time.Second, unaided: true},
	})
}

func onPrimary(do func(*lab.Host, context.Context) error) fault {
	return func(ctx context.Context, _ *lab.Lab, primary *lab.Host) error { return do(primary, ctx) }
}

func kill(targets ...lab.Target) fault {
	return func(_ context.Context, _ *lab.Lab, primary *lab.Host) error { return primary.Kill(targets...) }
}

func freeze(target lab.Target) fault {
	return func(_ context.Context, _ *lab.Lab, primary *lab.Host) error { return primary.Freeze(target) }
}

func switchover(ctx context.Context, _ *lab.Lab, primary *lab.Host) error {
	return primary.Switchover(ctx, nil)
}

func stopEtcd(_ context.Context, l *lab.Lab, _ *lab.Host) error {
	l.StopEtcd()
	return nil
}

// loseStandby picks a voter if there is one: to lose another would test nothing.
func loseStandby(ctx context.Context, l *lab.Lab, primary *lab.Host) error {
	voters, err := l.Voters(ctx)
	if err != nil {
		return err
	}
	standbys := l.Others(primary)
	voter := slices.IndexFunc(standbys, func(h *lab.Host) bool { return slices.Contains(voters, h.Name) })
	return standbys[max(voter, 0)].Lose(ctx)
}
