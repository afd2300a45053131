package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// A kind of fault. Its undo takes the fault away and repairs nothing: it starts
// only what a service manager would, and never PostgreSQL or the guard.
type kind struct {
	name         string
	strike, undo func(blow) error
}

// A blow is one fault on one victim.
type blow struct {
	*cluster
	ctx    context.Context
	victim *lab.Host
	dice   int
}

var allKinds = []kind{
	{"kill-postgres", kill(lab.PostgreSQL), nil},
	{"kill-postmaster", kill(lab.Postmaster), nil},
	{"kill-backend", kill(lab.Backend("checkpointer")), nil},
	{"kill-guard", kill(lab.Guard), nil},
	{"kill-agent", kill(lab.Agent), blow.startAgent},
	{"kill-agent-and-guard", kill(lab.Agent, lab.Guard), blow.startAgent},
	{"lose-host", func(b blow) error { return b.victim.Lose(b.ctx) }, blow.mend},

	{"freeze-postgres", freeze(lab.PostgreSQL), blow.thaw},
	{"freeze-guard", freeze(lab.Guard), blow.thaw},
	{"freeze-agent", freeze(lab.Agent), blow.thaw},
	{"freeze-host", func(b blow) error { return b.victim.Suspend(b.ctx) }, blow.wake},

	{"isolate", func(b blow) error { return b.victim.Isolate(b.ctx) }, blow.reconnect},
	{"cut-some", func(b blow) error { return b.victim.Cut(b.ctx, b.somePeers()...) }, blow.reconnect},
	{"cut-incoming", func(b blow) error { return b.victim.Deafen(b.ctx, b.somePeers()...) }, blow.reconnect},
	{"cut-outgoing", func(b blow) error { return b.victim.Mute(b.ctx, b.somePeers()...) }, blow.reconnect},
	{"cut-replication", cutPort(5432), blow.reconnect},
	{"cut-agents", cutPort(8008), blow.reconnect},

	{"cut-etcd", cutPort(2379), blow.reconnect},
	{"freeze-etcd-member", freeze(lab.Program("etcd")), blow.thaw},
	{"kill-etcd-member", kill(lab.Program("etcd")), func(b blow) error { return b.victim.StartEtcd() }},
	{"kill-all-etcd", func(b blow) error { b.StopEtcd(); return nil }, func(b blow) error { return b.StartEtcd() }},

	{"fill-wal-disk", func(b blow) error { return b.fill(b.WALVolume) }, func(b blow) error { return b.free(b.WALVolume) }},
	{"fill-data-disk", func(b blow) error { return b.fill(b.DataDir) }, func(b blow) error { return b.free(b.DataDir) }},

	{"switchover", func(b blow) error { return b.switchover(nil) }, nil},
	{"switchover-to", func(b blow) error { return b.switchover(b.someStandby()) }, nil},
}

func kill(targets ...lab.Target) func(blow) error {
	return func(b blow) error { return b.victim.Kill(targets...) }
}

func freeze(targets ...lab.Target) func(blow) error {
	return func(b blow) error { return b.victim.Freeze(targets...) }
}

func cutPort(port int) func(blow) error {
	return func(b blow) error { return b.victim.CutPort(b.ctx, port, b.Hosts...) }
}

func (b blow) startAgent() error { return b.victim.StartAgent() }
func (b blow) mend() error       { return b.victim.Mend(b.ctx) }
func (b blow) thaw() error       { return b.victim.Thaw() }
func (b blow) reconnect() error  { return b.victim.Reconnect(b.ctx) }

func (b blow) wake() error {
	err, from := b.reconnect(), time.Now()
	err = errors.Join(err, b.thaw())
	b.thaws = append(b.thaws, thaw{b.victim.Name, from, time.Now()})
	return err
}

// somePeers returns at least one of the other hosts.
func (b blow) somePeers() (peers []*lab.Host) {
	others := slices.DeleteFunc(slices.Clone(b.Hosts), func(h *lab.Host) bool { return h == b.victim })
	chosen := 1 + b.dice%(1<<len(others)-1)
	for i, h := range others {
		if chosen>>i&1 == 1 {
			peers = append(peers, h)
		}
	}
	return peers
}

func (b blow) someStandby() *lab.Host {
	standbys := b.Others(b.lastWriter())
	return standbys[b.dice%len(standbys)]
}

// request runs beside the faults, which may well make it fail.
func (b blow) request(what string, do func(ctx context.Context, primary *lab.Host) error) {
	primary := b.lastWriter()
	b.requests.Go(func() {
		ctx, cancel := context.WithTimeout(b.ctx, 8*time.Second)
		defer cancel()
		if err := do(ctx, primary); err != nil {
			b.logf("%s: %.200s", what, err)
		}
	})
}

func (b blow) switchover(candidate *lab.Host) error {
	b.request("switchover", func(ctx context.Context, primary *lab.Host) error { return primary.Switchover(ctx, candidate) })
	return nil
}

// fill leaves a volume with no room, and has the primary write enough to need some.
func (b blow) fill(volume string) error {
	ctx, cancel := context.WithTimeout(b.ctx, 30*time.Second)
	defer cancel()
	// The kernel refuses a size that the volume has outgrown since it was measured.
	if err := lab.Until(ctx, func() error { return b.victim.Resize(ctx, volume, 0) }); err != nil {
		return err
	}
	b.request("bulk write", func(ctx context.Context, primary *lab.Host) error {
		_, err := primary.SQL(ctx, "SET synchronous_commit = local", "DROP TABLE IF EXISTS ballast",
			"CREATE TABLE ballast AS SELECT repeat('x', 1000) FROM generate_series(1, 12000)", "CHECKPOINT")
		return err
	})
	return nil
}

func (b blow) free(volume string) error { return b.victim.Resize(b.ctx, volume, volumeMegabytes) }
