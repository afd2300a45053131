// Package e2e tests the real programs on real PostgreSQL and etcd. Each test
// tells of one incident, and asserts outcomes, never times.
//
// The programs are built when the tests run, unseen by go test's cache, so
// pass -count=1. PG_BIN picks PostgreSQL; PGBATON_KEEP=1 keeps failed tests' logs.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/ledger"
)

const (
	// patience bounds each wait, and storyLimit a whole test.
	patience   = 90 * time.Second
	storyLimit = 8 * time.Minute
	// pastFailover is long enough for a needless failover to have happened.
	pastFailover = 4 * time.Second
)

// labs limits how many clusters run at once.
var labs = make(chan struct{}, 3)

// A story is a cluster under test. Its methods end the test when they fail.
type story struct {
	*lab.Lab
	t   *testing.T
	ctx context.Context
	// writes is the latest of ledgers.
	writes  *ledger.Ledger
	ledgers []*ledger.Ledger
	// credential, if set, is used in place of the cluster secret.
	credential *url.Userinfo
	// These waive a promise that the story's settings or fault do not carry.
	mayLoseCommits, mayTakeStaleLocalCommits bool
}

// stage makes a lab with no agent running.
func stage(t *testing.T, options lab.Options) *story {
	t.Helper()
	t.Parallel()
	labs <- struct{}{}
	t.Cleanup(func() { <-labs })
	ctx, cancel := context.WithTimeout(t.Context(), storyLimit)
	t.Cleanup(cancel)
	l, err := lab.New(ctx, options)
	if errors.Is(err, lab.ErrNeedsRoot) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	s := &story{Lab: l, t: t, ctx: ctx}
	t.Cleanup(func() {
		s.stopWrites()
		if t.Failed() {
			t.Log(l.Postmortem())
		}
		if err := l.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// begin returns a whole cluster under writes, and its primary.
func begin(t *testing.T, options lab.Options) (*story, *lab.Host) {
	t.Helper()
	s := stage(t, options)
	return s, s.launch()
}

// launch starts all agents at once, then the writers, and returns the primary.
func (s *story) launch() *lab.Host {
	s.t.Helper()
	s.must(s.StartAgents())
	primary := s.whole()
	s.startWrites()
	return primary
}

// launchLedBy is launch for a story that needs to know its primary beforehand.
func (s *story) launchLedBy(primary *lab.Host) {
	s.t.Helper()
	s.must(primary.StartAgent())
	s.eventually(func() error { return primary.Check(s.ctx, "/primary") })
	s.same("the primary", s.launch(), primary)
}

func (s *story) configure(node *lab.Host, changes lab.Settings) {
	s.t.Helper()
	s.must(node.WriteConfig(s.ConfigFile, changes))
}

func (s *story) startWrites() {
	s.t.Helper()
	s.openWriters()
	s.acknowledged()
}

func (s *story) openWriters() {
	s.t.Helper()
	writes, err := s.StartLedger(s.ctx)
	s.must(err)
	s.writes, s.ledgers = writes, append(s.ledgers, writes)
}

func (s *story) stopWrites() {
	if s.writes != nil {
		s.writes.Stop()
	}
}

// end checks what every story promises: the cluster is whole again and takes
// writes, every node has every acknowledged commit, and there never were two
// writers. It returns the primary.
func (s *story) end() *lab.Host {
	s.t.Helper()
	primary := s.whole()
	s.same("the writer", s.acknowledged(), primary)
	s.stopWrites()
	for _, writes := range s.ledgers {
		for _, overlap := range writes.Overlaps() {
			if overlap.Stale.Durable || !s.mayTakeStaleLocalCommits {
				s.t.Fatalf("two writers: %s", overlap)
			}
		}
		if s.mayLoseCommits {
			continue
		}
		s.must(s.hasAll(primary, writes))
		for _, standby := range s.Others(primary) {
			s.eventually(func() error { return s.hasAll(standby, writes) })
		}
	}
	s.neverLogged(lab.SuperuserPassword)
	s.neverLogged(lab.ReplicationPassword)
	return primary
}

func (s *story) hasAll(node *lab.Host, writes *ledger.Ledger) error {
	missing, err := writes.Missing(s.ctx, node.Name)
	if err == nil && len(missing) > 0 {
		return fmt.Errorf("%s lacks %d acknowledged commits, from ID %d on", node, len(missing), missing[0])
	}
	return err
}

func (s *story) whole(absent ...*lab.Host) *lab.Host {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	primary, err := s.WaitWhole(ctx, absent...)
	s.must(err)
	return primary
}

// acknowledged waits for a new durable commit, and returns the node that took it.
func (s *story) acknowledged() *lab.Host {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	ack, err := s.writes.WaitAck(ctx, time.Now())
	s.must(err)
	for _, node := range s.Nodes {
		if node.Name == ack.Server {
			return node
		}
	}
	s.t.Fatalf("a commit was acknowledged by %q, which is no node", ack.Server)
	return nil
}

// successorOf waits until another node takes durable commits.
func (s *story) successorOf(old *lab.Host) (successor *lab.Host) {
	s.t.Helper()
	s.eventually(func() error {
		successor = s.acknowledged()
		return require(successor != old, "%s still takes the writes", old)
	})
	return successor
}

// undisturbed checks that the node has been the only writer, on unbroken sessions.
func (s *story) undisturbed(primary *lab.Host) {
	s.t.Helper()
	for _, ack := range s.writes.Acks() {
		s.must(require(ack.Server == primary.Name, "%s took a write, though %s should have stayed primary", ack.Server, primary))
	}
	s.same("the number of broken sessions on "+primary.Name, s.writes.Dropped(primary.Name), 0)
}

// commitsWait checks that no durable commit is acknowledged for a while.
func (s *story) commitsWait() {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, pastFailover)
	defer cancel()
	if ack, err := s.writes.WaitAck(ctx, time.Now()); err == nil {
		s.t.Fatalf("%s acknowledged a commit that should have waited", ack.Server)
	}
}
