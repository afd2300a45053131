package e2e

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

func TestALivePrimaryRepublishesWhatEtcdLost(t *testing.T) {
	s, old := begin(t, lab.Options{SmallSegments: true})
	s.must(s.SnapshotEtcd(s.ctx))
	s.must(old.Switchover(s.ctx, nil))
	primary := s.end()
	s.startWrites()

	for _, lose := range []func(context.Context) error{s.DeleteKeys, s.RestoreEtcd} {
		s.must(lose(s.ctx))
		s.same("the primary", s.whole(), primary)
		s.keepsWriting(primary, time.Second)
	}

	// What it wrote is enough for a failover.
	s.whole()
	s.failsOver(primary, func() error { return primary.Kill(lab.PostgreSQL) })
	s.end()
}

func TestNobodyLeadsOnStateThatEtcdLostWhileAllWereDown(t *testing.T) {
	for name, lose := range map[string]func(*lab.Lab, context.Context) error{
		"keys deleted":      (*lab.Lab).DeleteKeys,
		"snapshot restored": (*lab.Lab).RestoreEtcd,
	} {
		t.Run(name, func(t *testing.T) {
			s, stale := begin(t, lab.Options{SmallSegments: true, SeparateEtcd: true})
			id := s.sql(stale, systemID)
			s.must(s.SnapshotEtcd(s.ctx))
			// The snapshot and this node's disk agree that it leads, but another has led since.
			s.must(stale.Lose(s.ctx))
			last := s.successorOf(stale)
			emptied := s.Others(stale, last)[0]
			s.must(last.Lose(s.ctx))
			s.must(emptied.Lose(s.ctx))
			s.run(emptied, "rm", "-r", s.DataDir)
			s.must(lose(s.Lab, s.ctx))

			first, second := emptied, stale
			if name == "snapshot restored" {
				first, second = stale, emptied
			}
			for _, node := range []*lab.Host{first, second} {
				s.must(node.Mend(s.ctx))
				s.says(node, "etcd has lost the cluster's state")
			}
			s.commitsWait()
			s.hasNoData(emptied)
			s.must(s.notPrimary(stale))

			s.must(last.Mend(s.ctx))
			s.same("the primary", s.end(), last)
			s.must(last.Expect(s.ctx, systemID, id))
		})
	}
}

func TestAStaleViewOfEtcdMovesNothing(t *testing.T) {
	s := stage(t, lab.Options{SmallSegments: true, SeparateEtcd: true})
	old, member := s.Nodes[0], s.Hosts[3]
	s.configure(old, lab.Settings{"etcd3.hosts": []string{member.IP + ":2379"}, "etcd3.use_proxies": true})
	s.launchLedBy(old)

	// The only member that it knows goes on saying that it leads.
	s.must(member.AvoidEtcdLead(s.ctx))
	s.must(member.Cut(s.ctx, s.Hosts[4:]...))
	s.must(old.Cut(s.ctx, s.Others(old)...))
	primary := s.successorOf(old)
	s.must(s.CompactEtcd(s.ctx))
	s.must(old.Reconnect(s.ctx))
	s.throughout(pastFailover, func() error {
		s.same("the writer", s.acknowledged(), primary)
		return s.notPrimary(old)
	})

	s.must(member.Reconnect(s.ctx))
	s.whole()
	// Only a node with a current view can win an election.
	s.eventually(func() error { return s.whole().Switchover(s.ctx, old) })
	s.same("the primary", s.end(), old)
}

func TestMalformedValuesInEtcdCrashNoAgentAndMoveNoPrimary(t *testing.T) {
	s, primary := begin(t, lab.Options{SmallSegments: true})
	sound, err := s.Keys(s.ctx)
	s.must(err)
	keys := append(slices.Sorted(maps.Keys(sound)), "history", "failover", "failsafe", "optime/leader", "members/stranger")

	for _, key := range keys {
		for _, value := range []string{
			"", `{"a`, "null", "[[1]]", "\x00\xff'\n", strings.Repeat("[", 100_000),
			`{"format":1,"leader":7,"ttl":[],"postgresql":3,"optime":"x","api_url":{},"sync_standby":1}`,
		} {
			s.must(s.PutKey(s.ctx, key, value))
			s.same("the writer", s.acknowledged(), primary)
		}
	}
	// Now all are malformed at once.
	s.keepsWriting(primary, pastFailover)
	for _, node := range s.Nodes {
		s.must(require(node.Agent.Running(), "the agent on %s has exited", node))
	}

	// The configuration is the operator's to correct; the rest is the agents'.
	s.must(s.PutKey(s.ctx, "config", sound["config"].Value))
	s.whole()
	s.undisturbed(primary)
	s.failsOver(primary, func() error { return primary.Kill(lab.PostgreSQL) })
	s.end()
}
