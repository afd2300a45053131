package rewind

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

const innerState = "pgsql_tmp.pgbaton"

func present(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// withTablespace moves the test table into a new tablespace, and returns its directory.
func (s *server) withTablespace(dir string) string {
	must(s.t, os.MkdirAll(dir, 0o700))
	s.sql("CREATE TABLESPACE s LOCATION '" + dir + "'")
	s.sql("ALTER TABLE t SET TABLESPACE s")
	return dir
}

func TestCrashedClosedStandbyIsRewoundWithItsTablespace(t *testing.T) {
	t.Parallel()
	old := newPrimary(t, false)
	space := old.withTablespace(t.TempDir())
	leader := old.newStandby("--tablespace-mapping=" + space + "=" + t.TempDir())
	standby := old.newStandby("--waldir="+t.TempDir(), "--tablespace-mapping="+space+"="+t.TempDir())
	leader.promote()
	old.sql("INSERT INTO t VALUES ('lost')")
	standby.await("SELECT count(*) FROM t WHERE v = 'lost'", "1")
	standby.stop("immediate")
	auto := filepath.Join(standby.dir.Path(), "postgresql.auto.conf")
	must(t, os.WriteFile(auto, []byte("local_preload_libraries = 'closed'\n"), 0o600))

	_, verdict := standby.expect(Rewind, leader.source())
	must(t, standby.Rewind(t.Context(), leader.upstream(), leader.source(), verdict.Fork))
	standby.expect(Follow, leader.source())
	must(t, os.Remove(auto))
	standby.follow(leader)
}

func TestRewindDoesNotBringTheSourcesStateDirectory(t *testing.T) {
	t.Parallel()
	leader := newPrimary(t, true)
	old := leader.newStandby()
	diverge(old, old)
	_, verdict := old.expect(Rewind, leader.source())
	must(t, old.Rewind(t.Context(), leader.upstream(), leader.source(), verdict.Fork))
	if present(filepath.Join(old.dir.Path(), innerState)) {
		t.Error("the node now has the leader's state directory")
	}
	old.follow(leader)
}

func TestRewindOffTheLeadersHistoryIsNotStarted(t *testing.T) {
	t.Parallel()
	old := newPrimary(t, false)
	leader := old.newStandby()
	diverge(old, leader)
	_, verdict := old.expect(Rewind, leader.source())
	other := leader.source()
	other.History[1].Begin += 1 << 30
	old.cfg.Recovery = map[string]string{"restore_command": "false"}
	err := old.Rewind(t.Context(), leader.upstream(), other, verdict.Fork)
	if !errors.Is(err, ErrCannotRewind) || !strings.Contains(err.Error(), "minimum recovery point") {
		t.Fatalf("got %v", err)
	}
	if data, _ := old.expect(Clone, leader.source()); data.Condition != pgstate.Broken {
		t.Errorf("after a rejected rewind: %+v", data)
	}
}

func TestRewindSparesOldDataInsideAMountedTablespace(t *testing.T) {
	t.Parallel()
	leader, mounted := newPrimary(t, false), t.TempDir()
	old := leader.newStandby()
	old.stop("immediate")
	space := leader.withTablespace(t.TempDir())
	old.cfg.BasebackupArgs = append(old.cfg.BasebackupArgs, "--tablespace-mapping="+space+"="+mounted)
	kept := filepath.Join(mounted, innerState, "old", "only here")
	must(t, os.MkdirAll(kept, 0o700))
	must(t, old.Clone(t.Context(), Order{From: leader.upstream()}))
	old.follow(leader)
	diverge(old, old)

	_, verdict := old.expect(Rewind, leader.source())
	err := old.Rewind(t.Context(), leader.upstream(), leader.source(), verdict.Fork)
	if !errors.Is(err, ErrCannotRewind) || !present(kept) {
		t.Errorf("got %v; old data kept: %t", err, present(kept))
	}
}

func TestCloneRefusesATablespaceInsideTheDataDirectory(t *testing.T) {
	t.Parallel()
	leader, standby := newPrimary(t, false), newServer(t, false)
	space, inside := leader.withTablespace(t.TempDir()), filepath.Join(standby.dir.Path(), "space")
	standby.cfg.BasebackupArgs = append(standby.cfg.BasebackupArgs, "--tablespace-mapping="+space+"="+inside)
	if err := standby.Clone(t.Context(), Order{From: leader.upstream()}); err == nil || !strings.Contains(err.Error(), "inside the data directory") {
		t.Errorf("got %v", err)
	}
	standby.expect(Clone, leader.source())
}

// fillDisk makes pg_basebackup fail for lack of room while the old data is there.
func (s *server) fillDisk() {
	dir := s.t.TempDir()
	programs, err := filepath.Glob(s.bin.Path("*"))
	must(s.t, err)
	for _, program := range programs {
		if name := filepath.Base(program); name != "pg_basebackup" {
			must(s.t, os.Symlink(program, filepath.Join(dir, name)))
		}
	}
	script := "#!/bin/sh\nif [ -e '" + s.dir.Path() + "/base' ]; then echo No space left on device; exit 1; fi\n" +
		"exec '" + s.bin.Path("pg_basebackup") + "' \"$@\"\n"
	must(s.t, os.WriteFile(filepath.Join(dir, "pg_basebackup"), []byte(script), 0o700))
	s.bin = pgbin.Dir(dir)
}

func TestOnlyDivergedDataIsDeletedToMakeRoom(t *testing.T) {
	old := newPrimary(t, false)
	leader := old.newStandby()
	leader.stop("fast")
	leader.fillDisk()
	leader.cfg.RemoveOnDivergedTimelines = true
	if err := leader.Clone(t.Context(), Order{From: old.upstream()}); !errors.Is(err, errNoRoom) {
		t.Fatalf("cloning over data that has not diverged: %v", err)
	}
	leader.follow(old)

	diverge(old, leader)
	old.start(nil) // Its last checkpoint is now a segment past the fork.
	old.stop("fast")
	_, verdict := old.expect(Rewind, leader.source())
	old.fillDisk()
	old.cfg.RemoveOnDivergedTimelines = true
	must(t, old.Clone(t.Context(), Order{From: leader.upstream()}))
	saved, _ := filepath.Glob(filepath.Join(old.dir.StateDir(), savedName, "*", old.dir.Geometry().SegmentName(verdict.Fork)))
	if len(saved) != 1 {
		t.Error("the segment with the fork was not saved")
	}
	old.follow(leader)
}

func TestUnarchivedWALOutlivesItsRetention(t *testing.T) {
	t.Parallel()
	s := newServer(t, false)
	saved := filepath.Join(s.dir.StateDir(), savedName, time.Now().Add(-2*savedRetention).UTC().Format(savedLayout))
	segment := filepath.Join(saved, "000000010000000000000001")
	must(t, errors.Join(os.MkdirAll(saved, 0o700), os.WriteFile(segment, nil, 0o600), os.WriteFile(segment+readySuffix, nil, 0o600)))
	if err := s.TendSavedWAL(t.Context()); err == nil || !present(segment) {
		t.Fatalf("got %v; segment kept: %t", err, present(segment))
	}
	must(t, os.Remove(segment+readySuffix))
	if err := s.TendSavedWAL(t.Context()); err != nil || present(saved) {
		t.Errorf("got %v; archived WAL kept: %t", err, present(saved))
	}
}
