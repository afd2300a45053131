package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// outlets go through faults together.
type outlets []*outlet

func (all outlets) audit(primary *lab.Host, after string) {
	for _, o := range all {
		o.t.Helper()
		o.audit(primary, after)
	}
}

// survive prepares a transaction in each database, has a fault move the lead, commits
// them on the successor, and audits. It returns the successor, with the cluster mended.
func (all outlets) survive(primary *lab.Host, name string, fault func() error) *lab.Host {
	s := all[0].story
	s.t.Helper()
	var commits []func(*lab.Host)
	var resumes []func()
	for _, o := range all {
		if name != "a switchover" {
			resumes = append(resumes, o.avoidHalfSentPhases())
		}
		commits = append(commits, o.prepare(primary))
	}
	s.must(fault())
	successor := s.openSuccessorOf(primary)
	for _, resume := range resumes {
		resume()
	}
	for _, commit := range commits {
		commit(successor)
	}
	all.audit(successor, name)
	for _, node := range s.Nodes {
		s.must(node.Mend(s.ctx))
	}
	s.slotsReady(successor, len(all))
	s.t.Logf("%s led to %s, with %d rows written", name, successor, all[0].lastID.Load())
	return successor
}

func TestLogicalPublisherDeliversEveryRowOnce(t *testing.T) {
	s, primary := begin(t, publishingCluster(3))
	subscriber, started := s.startSubscriber(), s.startTimes()
	shop, crm := s.newOutlet("shop", primary, subscriber), s.newOutlet("crm", primary, subscriber)
	all := outlets{shop, crm}
	shop.publish(primary)
	shop.subscribe()
	crm.subscribe()
	shop.startWriting()
	s.slotsReady(primary, 2)
	s.undisturbed(primary)
	if shop.version >= 17 {
		s.must(require(slices.Equal(s.startTimes(), started), "a node was restarted, though PostgreSQL can copy slots by itself"))
	}

	// The consumer of crm passes over a prepared transaction, and only then turns two_phase on.
	crm.publish(primary)
	commitEarly := crm.prepare(primary)
	passed := fmt.Sprintf("confirmed_flush_lsn > '%s' AND NOT two_phase", s.sql(primary, "SELECT pg_current_wal_lsn()"))
	s.becomes(primary, slotColumn("crm", passed), "t")
	s.sqlIn(subscriber, "crm", "ALTER SUBSCRIPTION crm REFRESH PUBLICATION WITH (copy_data = false)")
	if crm.version >= 15 {
		s.slotComesToBe(primary, "crm", "two-phase", func(slot cluster.SlotStatus) bool { return slot.TwoPhase })
	}
	crm.startWriting()
	if crm.version == 17 {
		// Its copies would send that transaction's commit without its rows.
		s.ctlComesToSay("could lose logical slots: crm", "explain")
		commitEarly(primary)
		commitEarly = func(*lab.Host) {}
		s.eventually(func() error {
			// The slot lets go of old WAL only at these records, which come by themselves every 15 seconds.
			s.sql(primary, "SELECT pg_log_standby_snapshot()")
			return primary.SlotsReady(s.ctx, 2)
		})
	}
	s.slotsReady(primary, 2)
	primary = all.survive(primary, "a crash", func() error { return primary.Kill(lab.PostgreSQL) })
	commitEarly(primary)

	primary = all.survive(primary, "a switchover", func() error { return primary.Switchover(s.ctx, nil) })
	primary = all.survive(primary, "the loss of a host", func() error { return primary.Lose(s.ctx) })
	primary = all.survive(primary, "a partition", func() error { return primary.Isolate(s.ctx) })
	s.same("the primary", s.end(), primary)
}

func TestLogicalPublisherCopesWithSilentStandbys(t *testing.T) {
	s, primary := begin(t, publishingCluster(3))
	shop := s.newOutlet("shop", primary, s.startSubscriber())
	shop.publish(primary)
	shop.subscribe()
	shop.startWriting()
	s.slotsReady(primary, 1)

	dead := s.Others(primary)[0]
	s.must(dead.Lose(s.ctx))
	shop.audit(primary, "the loss of a standby")
	if shop.version >= 17 {
		s.must(require(!slices.Contains(s.voters(), dead.Name), "decoding went on while %s was a voter", dead))
	}
	s.must(dead.Mend(s.ctx))
	// Otherwise the primary would soon go on alone, and nobody could succeed it.
	s.patchConfig(primary, `{"synchronous_mode_strict": true}`)
	s.whole()
	s.slotsReady(primary, 1)

	successor := outlets{shop}.survive(primary, "the standbys were cut off", func() error {
		for _, standby := range s.Others(primary) {
			shop.commitAtPromotion(standby)
			s.must(standby.CutPort(s.ctx, 5432, primary))
		}
		doomed, insert := shop.newRow()
		// The padding takes the consumer past where a successor's first commits would be.
		s.sqlIn(primary, "shop", "SET synchronous_commit = local", "SELECT pg_logical_emit_message(false, 'padding', repeat('x', 200000))", insert)
		if shop.version >= 17 {
			s.throughout(time.Second, func() error {
				return require(shop.received(doomed) != nil, "the subscriber has a row that no standby has")
			})
		} else {
			s.eventually(func() error { return shop.received(doomed) })
		}
		return primary.Lose(s.ctx)
	})
	ahead := 0.0
	if shop.version < 17 {
		ahead = 1
		s.must(require(len(shop.excused) > 0, "the subscriber was not ahead"))
		s.ctlComesToSay("consumer ahead", "slots")
		s.ctlComesToSay("shop (warning): ", "explain")
	}
	s.measures(successor, map[string]float64{"pgbaton_slot_consumer_ahead": ahead, "pgbaton_slot_ready": 1})
	s.end()
}

// The transaction is still prepared on the successor, so it can be committed a second time.
func TestLogicalPublisherWithholdsOrReportsALostCommitPrepared(t *testing.T) {
	s, primary := begin(t, publishingCluster(3))
	shop := s.newOutlet("shop", primary, s.startSubscriber())
	shop.publish(primary)
	shop.subscribe()
	s.patchConfig(primary, `{"synchronous_mode_strict": true}`)
	s.slotsReady(primary, 1)

	id, insert := shop.newRow()
	s.sqlIn(primary, "shop", "BEGIN; "+insert+"; PREPARE TRANSACTION 'doubtful'")
	for _, standby := range s.Others(primary) {
		s.must(standby.CutPort(s.ctx, 5432, primary))
	}
	s.sqlIn(primary, "shop", "SET synchronous_commit = local", "COMMIT PREPARED 'doubtful'")
	if shop.version < 17 {
		s.eventually(func() error { return shop.received(id) })
	} else {
		s.throughout(time.Second, func() error {
			return require(shop.received(id) != nil, "the subscriber has a commit that no standby has")
		})
	}
	s.must(primary.Lose(s.ctx))
	successor := s.openSuccessorOf(primary)
	s.sqlIn(successor, "shop", "COMMIT PREPARED 'doubtful'")
	if shop.version < 17 {
		s.slotComesToBe(successor, "shop", "having a consumer ahead", func(slot cluster.SlotStatus) bool { return slot.ConsumerAhead })
		return
	}
	shop.startWriting()
	shop.audit(successor, "the second commit")
}
