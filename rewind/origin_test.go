package rewind

import (
	"fmt"
	"testing"
)

// An origin that is behind its node's rows applies them again, and one that is ahead skips others.
func TestOriginsKeepStepWithTheRowsThroughEveryRepair(t *testing.T) {
	t.Parallel()
	apply := func(s *server, position string) {
		s.sql(fmt.Sprintf(`SELECT pg_replication_origin_session_setup('o');
			SELECT pg_replication_origin_xact_setup('%s', now()); INSERT INTO t VALUES ('%[1]s')`, position))
	}
	old := newPrimary(t, false)
	old.sql("SELECT pg_replication_origin_create('o')")
	apply(old, "1/0")
	// The clones' checkpoints leave it in no WAL that they replay.
	trimmed, leader := old.newStandby(), old.newStandby()
	trimmed.await("SELECT count(*) FROM t", "3")
	trimmed.sql("SELECT pg_wal_replay_pause()")
	trimmed.await("SELECT pg_get_wal_replay_pause_state()", "paused")
	leader.await("SELECT pg_last_wal_replay_lsn() >= '"+trimmed.sql("SELECT pg_last_wal_replay_lsn()")+"'", "t")
	leader.promote()

	apply(old, "2/0")
	old.sql("CHECKPOINT")
	trimmed.await("SELECT pg_last_wal_receive_lsn() >= '"+old.sql("SELECT pg_current_wal_flush_lsn()")+"'", "t")
	old.stop("immediate")
	trimmed.stop("fast")

	_, verdict := trimmed.expect(Trim, leader.source())
	must(t, trimmed.Trim(t.Context(), verdict.Fork, leader.source().History))
	_, verdict = old.expect(Rewind, leader.source())
	must(t, old.Rewind(t.Context(), leader.upstream(), leader.source(), verdict.Fork))
	old.follow(leader)
	trimmed.follow(leader)
	for name, s := range map[string]*server{"rewound": old, "trimmed": trimmed, "cloned": leader.newStandby()} {
		s.promote()
		if got := s.sql("SELECT pg_replication_origin_progress('o', false)"); got != "1/0" {
			t.Errorf("the origin of the %s node is at %q, though its rows end at 1/0", name, got)
		}
	}
}
