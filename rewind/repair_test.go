package rewind

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// diverge leaves old crashed, with a row that the promoted leader lacks.
func diverge(old, leader *server) {
	leader.promote()
	old.sql("INSERT INTO t VALUES ('only on the old primary')")
	old.sql("SELECT pg_switch_wal()")
	old.sql("INSERT INTO t VALUES ('and another')")
	old.stop("immediate")
}

func TestRewindKeepsWALConfigurationAndIdentity(t *testing.T) {
	t.Parallel()
	old := newPrimary(t, true)
	leader := old.newStandby()
	old.sql("ALTER SYSTEM SET work_mem = '7MB'")
	archive := t.TempDir()
	old.sql("ALTER SYSTEM SET archive_mode = on")
	old.sql("ALTER SYSTEM SET archive_command = 'cp %p " + archive + "/%f'")
	diverge(old, leader)
	before, verdict := old.expect(Rewind, leader.source())
	unarchived := verdict.Fork
	unarchived.LSN -= 1 << 20
	name := old.dir.Geometry().SegmentName(unarchived)
	must(t, os.WriteFile(filepath.Join(old.dir.WALDir(), "archive_status", name+readySuffix), nil, 0o600))

	ahead := leader.source()
	ahead.History = append(slices.Clone(ahead.History), ahead.History.Tip())
	ahead.History[2].Timeline++
	if err := old.Rewind(t.Context(), leader.upstream(), ahead, verdict.Fork); err == nil || errors.Is(err, ErrCannotRewind) {
		t.Fatalf("rewinding before the source's checkpoint: %v", err)
	}
	must(t, old.Rewind(t.Context(), leader.upstream(), leader.source(), verdict.Fork))
	if after, _ := old.expect(Follow, leader.source()); after.ID != before.ID || !after.Standby {
		t.Errorf("before %+v, after %+v", before, after)
	}
	old.follow(leader)
	old.await("SHOW work_mem", "7MB")
	must(t, old.TendSavedWAL(t.Context()))
	_, err := os.Stat(filepath.Join(archive, name))
	must(t, err)
	saved, _ := filepath.Glob(filepath.Join(old.dir.StateDir(), savedName, "*", "*"))
	if !slices.ContainsFunc(saved, func(path string) bool {
		content, _ := os.ReadFile(path)
		return bytes.Contains(content, []byte("only on the old primary"))
	}) {
		t.Errorf("the diverged row is in none of %v", saved)
	}
}

func TestMissingWALComesFromTheArchive(t *testing.T) {
	t.Parallel()
	old := newPrimary(t, false)
	leader := old.newStandby()
	diverge(old, leader)
	old.start(nil)
	old.stop("fast")
	_, verdict := old.expect(Rewind, leader.source())
	archive, segment := t.TempDir(), old.dir.SegmentPath(verdict.Fork)
	must(t, os.Rename(segment, filepath.Join(archive, filepath.Base(segment))))
	if err := old.Rewind(t.Context(), leader.upstream(), leader.source(), verdict.Fork); !errors.Is(err, ErrCannotRewind) {
		t.Fatalf("without an archive: %v", err)
	}
	old.expect(Rewind, leader.source())
	old.cfg.Recovery = map[string]string{"restore_command": "cp '" + archive + "/%f' '%p'"}
	must(t, old.Rewind(t.Context(), leader.upstream(), leader.source(), verdict.Fork))
	old.follow(leader)
}

func TestInterruptedRewindIsClonedWithTablespaceAndWALDirectory(t *testing.T) {
	t.Parallel()
	leader, space := newPrimary(t, false), t.TempDir()
	leader.sql("CREATE TABLESPACE s LOCATION '" + space + "'")
	leader.sql("ALTER TABLE t SET TABLESPACE s")
	old := leader.newStandby("--waldir="+t.TempDir(), "--tablespace-mapping="+space+"="+t.TempDir())
	old.cfg.BasebackupArgs = []string{"--no-sync"}
	diverge(old, old)
	key := filepath.Join(old.dir.Path(), "server.key")
	must(t, os.WriteFile(key, []byte("its own"), 0o600))
	must(t, os.WriteFile(filepath.Join(leader.dir.Path(), "server.key"), []byte("the leader's"), 0o600))
	before, verdict := old.expect(Rewind, leader.source())

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	old.progress = func(progress cluster.Progress) {
		if progress.Total > 0 {
			cancel()
		}
	}
	if err := old.Rewind(ctx, leader.upstream(), leader.source(), verdict.Fork); !errors.Is(err, context.Canceled) {
		t.Fatalf("cancelled rewind: %v", err)
	}
	if err := old.Clone(ctx, Order{From: leader.upstream(), AfterFailedRewind: true}); err == nil {
		t.Fatal("a cancelled clone succeeded")
	}
	if data, _ := old.expect(Clone, leader.source()); data.Condition != pgstate.Broken {
		t.Fatalf("after an interrupted rewind: %+v", data)
	}
	must(t, old.Clone(t.Context(), Order{From: leader.upstream(), AfterFailedRewind: true}))
	if after, _ := old.expect(Follow, leader.source()); after.ID == before.ID || !after.HasOld {
		t.Errorf("before %+v, after %+v", before, after)
	}
	if content, err := os.ReadFile(key); string(content) != "its own" {
		t.Errorf("the node's key is %q after the clone: %v", content, err)
	}
	kept, _ := filepath.Glob(filepath.Join(old.dir.StateDir(), "old/pg_tblspc/*/PG_*"))
	must(t, old.DiscardOld(t.Context()))
	if len(kept) != 1 {
		t.Fatalf("kept tablespaces: %v", kept)
	} else if _, err := os.Stat(kept[0]); err == nil {
		t.Error("the old data was not discarded")
	}
	old.follow(leader)
}

func TestReceivedWALAndTwinTimelines(t *testing.T) {
	t.Parallel()
	old := newPrimary(t, false)
	standby, leader := old.newStandby(), old.newStandby()
	standby.await("SELECT count(*) FROM t", "2")
	standby.sql("SELECT pg_wal_replay_pause()")
	standby.await("SELECT pg_get_wal_replay_pause_state()", "paused")
	leader.await("SELECT pg_last_wal_replay_lsn() >= '"+standby.sql("SELECT pg_last_wal_replay_lsn()")+"'", "t")
	diverge(old, leader)
	standby.await("SELECT pg_last_wal_receive_lsn() > '"+leader.source().History.Tip().Begin.String()+"'", "t")
	standby.stop("fast")
	_, verdict := standby.expect(Trim, leader.source())
	if found, err := standby.dir.HasRecordAt(t.Context(), verdict.Fork); !found {
		t.Fatalf("no record after the fork: %v", err)
	}
	must(t, standby.Trim(t.Context(), verdict.Fork, leader.source().History))
	if data, _ := standby.expect(Follow, leader.source()); data.End != verdict.Fork {
		t.Errorf("WAL ends at %s, the fork is at %s", data.End, verdict.Fork)
	}
	standby.follow(leader)

	old.start(old)
	old.promote()
	old.stop("fast")
	_, verdict = old.expect(Clone, leader.source())
	if err := old.Trim(t.Context(), verdict.Fork, leader.source().History); err == nil {
		t.Error("trimmed WAL that was applied")
	}
	if err := old.Rewind(t.Context(), leader.upstream(), leader.source(), verdict.Fork); !errors.Is(err, ErrCannotRewind) {
		t.Errorf("rewinding a twin: %v", err)
	}
}

func TestCleanPrimaryFollowsAndTornRecordIsTrimmed(t *testing.T) {
	t.Parallel()
	old := newPrimary(t, false)
	leader := old.newStandby()
	old.stop("fast")
	leader.promote()
	clean, _ := old.expect(Follow, leader.source())
	if begin := leader.source().History.Tip().Begin; clean.End.LSN != begin {
		t.Errorf("WAL ends at %s, the leader's timeline begins at %s", clean.End, begin)
	}

	old.start(nil)
	old.sql("SELECT pg_logical_emit_message(true, 'p', repeat('x', 1350000))")
	old.stop("immediate")
	next := clean.End
	next.LSN += 1 << 20
	must(t, os.Remove(old.dir.SegmentPath(next)))
	torn, err := old.dir.Inspect(t.Context())
	must(t, err)
	source := leader.source()
	source.History[1].Begin = torn.End.LSN
	_, verdict := old.expect(Trim, source)
	must(t, old.Trim(t.Context(), verdict.Fork, source.History))
	if after, _ := old.expect(Follow, source); after.Torn || after.End != torn.End {
		t.Errorf("before %+v, after %+v", torn, after)
	}
}
