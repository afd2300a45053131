package e2e

import (
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// beginOnMountPoint returns a cluster whose primary has a volume of its own as
// its data directory.
func beginOnMountPoint(t *testing.T, local lab.Settings) (*story, *lab.Host) {
	t.Helper()
	s := stage(t, lab.Options{SmallSegments: true, Local: local})
	primary := s.Nodes[0]
	s.must(primary.Mount(s.ctx, s.DataDir, 256))
	s.launchLedBy(primary)
	return s, primary
}

// keepsake is a file that marks one node's old data.
const keepsake = "keepsake"

func (s *story) hasKeepsake(node *lab.Host) bool {
	s.t.Helper()
	return s.run(node, "find", s.Home, "-ignore_readdir_race", "-name", "etcd", "-prune", "-o", "-name", keepsake, "-print") != ""
}

func TestACloneOnAMountPointKeepsTheOldDataUntilTheCopyStreams(t *testing.T) {
	s, old := beginOnMountPoint(t, nil)
	s.crashBeyondRewind(old)
	s.run(old, "touch", filepath.Join(s.DataDir, keepsake))

	s.must(old.Choke(s.ctx, 12))
	s.must(old.StartAgent())
	s.eventually(func() error {
		status, err := old.Status(s.ctx)
		if err != nil {
			return err
		}
		copying := s.count(old, lab.Program("pg_basebackup")) > 0
		return require(copying && status.Progress != nil, "%s shows no clone in progress: %s", old, status.Doing)
	})
	s.must(require(s.hasKeepsake(old), "the old data went before the copy was whole"))

	s.must(old.Reconnect(s.ctx))
	s.end()
	s.undiverged(old)
	s.eventually(func() error { return require(!s.hasKeepsake(old), "the old data still takes up the volume") })
}

func TestACloneWithNoRoomForBothCopiesStopsAndSaysSo(t *testing.T) {
	s, old := beginOnMountPoint(t, nil)
	s.crashBeyondRewind(old)
	s.run(old, "touch", filepath.Join(s.DataDir, keepsake))

	s.must(old.Resize(s.ctx, s.DataDir, 12))
	s.must(old.StartAgent())
	noRoom := regexp.MustCompile(`(?i)\b(room|space)\b`)
	s.eventually(func() error {
		status, err := old.Status(s.ctx)
		if err != nil {
			return err
		}
		return require(noRoom.MatchString(status.Doing), "%s does not say that it lacks room: %s", old, status.Doing)
	})
	s.must(require(s.hasKeepsake(old), "the old data was removed"))

	s.must(old.Resize(s.ctx, s.DataDir, 200))
	s.end()
}

func TestACloneWithNoRoomReplacesTheDataIfAllowedTo(t *testing.T) {
	s, old := beginOnMountPoint(t, lab.Settings{
		"postgresql.remove_data_directory_on_rewind_failure":     true,
		"postgresql.remove_data_directory_on_diverged_timelines": true,
	})
	s.crashBeyondRewind(old)

	returned := time.Now()
	s.must(old.Resize(s.ctx, s.DataDir, 16))
	s.must(old.StartAgent())
	s.end()
	s.logs(old, returned, "cloning")
}

func TestHeavyWritesDuringASlowCloneDoNotOutrunIt(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 2, SmallSegments: true, Dynamic: littleWALKept()})
	primary, newcomer := s.Nodes[0], s.Nodes[1]
	s.must(primary.StartAgent())
	s.whole(newcomer)
	s.startWrites()

	s.must(newcomer.Choke(s.ctx, 4))
	s.must(newcomer.StartAgent())
	s.becomes(primary, "SELECT count(*) FROM pg_stat_progress_basebackup WHERE backup_streamed > 0", "1")
	s.churn(primary, 48)
	s.must(newcomer.Reconnect(s.ctx))
	s.end()
	s.neverLogged("has already been removed")
}
