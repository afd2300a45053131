package postgres

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/pgbaton/pgbaton/internal/pgstate"
)

func TestAStandbyRestoresNothingPastAFork(t *testing.T) {
	// Timeline 10 ends where a segment does.
	const history = "1\t0/C3EBE8\tno recovery target specified\n\n# a comment\n10\t1A/FF000000\tbefore 2000-01-01 00:00:00+00\n"
	dir := t.TempDir()
	if err := os.CopyFS(filepath.Join(dir, "pg_wal"), fstest.MapFS{"00000002.history": {}, "0000000B.history": {Data: []byte(history)}}); err != nil {
		t.Fatal(err)
	}
	streaming := pgstate.Setup{Upstream: pgstate.Upstream{Name: "a", ConnURL: "postgres://a"}, Timeline: 11}
	unheard, awaited, archiveOnly := streaming, streaming, streaming
	unheard.Timeline, awaited.Awaited, archiveOnly.Upstream.ConnURL = 12, true, ""
	remoteArchive := pgstate.Setup{Upstream: pgstate.Upstream{Name: "a", Remote: true}, Timeline: 1}
	leaderless := pgstate.Setup{Upstream: pgstate.Upstream{Name: "the archive"}}
	const small, usual = 1 << 20, 16 << 20
	for _, c := range []struct {
		setup       pgstate.Setup
		segmentSize uint64
		file        string
		restored    bool
	}{
		{streaming, small, "00000001000000000000000B", true},
		{streaming, small, "00000001000000000000000C", false},
		{streaming, small, "000000010000000100000000", false},
		{streaming, usual, "000000010000000000000001", false},
		{streaming, usual, "0000000A00000019000000FF", true},
		{streaming, usual, "0000000A0000001A000000FE", true},
		{streaming, usual, "0000000A0000001A000000FF", false},
		{streaming, usual, "0000000B0000001A000000FF", true},
		{streaming, usual, "0000000C.history", false},
		{unheard, small, "00000001000000000000000B", false},
		{unheard, usual, "0000000C0000002000000000", true},
		{awaited, usual, "0000000B0000001A000000FF", false},
		{archiveOnly, usual, "0000000C.history", true},
		{archiveOnly, usual, "0000000C0000002000000000", true},
		{archiveOnly, small, "00000001000000000000000C", false},
		{remoteArchive, small, "00000001000000000000000B", true},
		{remoteArchive, small, "00000001000000000000000C", false},
		// It was past that fork already, so PostgreSQL stays on the old timeline.
		{remoteArchive, small, "00000001000000000000000D", true},
		{remoteArchive, usual, "0000000C.history", true},
		{leaderless, usual, "0000000A0000001A000000FF", false},
		{leaderless, usual, "0000000B0000001A000000FF", true},
	} {
		command := strings.NewReplacer("%%", "%", "%f", c.file).Replace(restoreCommand("echo %f$f$t$at # a comment", c.setup, c.segmentSize))
		for _, shell := range []string{"sh", "bash"} {
			cmd := exec.CommandContext(t.Context(), shell, "-c", command)
			cmd.Dir, cmd.Env = dir, []string{}
			out, err := cmd.CombinedOutput()
			if c.restored && (err != nil || string(out) != c.file+"\n") || !c.restored && len(out) > 0 {
				t.Errorf("%s, for %s with %+v: %q, %v; want restored = %v", shell, c.file, c.setup, out, err, c.restored)
			}
		}
	}
}

func TestAnArchiveWithOneTimelineIsRestoredWhole(t *testing.T) {
	command := restoreCommand("true", pgstate.Setup{Upstream: pgstate.Upstream{Name: "a", Remote: true}}, 16<<20)
	cmd := exec.CommandContext(t.Context(), "sh", "-c", strings.NewReplacer("%%", "%", "%f", "000000010000000000000001").Replace(command))
	cmd.Dir = t.TempDir()
	if out, err := cmd.CombinedOutput(); err != nil || len(out) > 0 {
		t.Errorf("%q, %v", out, err)
	}
}

func TestTheUsersRestoreCommandCanBeReadBack(t *testing.T) {
	const command = "cd /archive\ncp %f %p"
	for _, setting := range []string{command, restoreCommand(command, pgstate.Setup{Timeline: 2}, 1<<20)} {
		if got := UsersRestoreCommand(setting); got != command {
			t.Errorf("%q gives %q", setting, got)
		}
	}
	const onOneLine = interruptPrefix + " cp /archive/%f %p" + restoreSuffix
	if got := UsersRestoreCommand(onOneLine); got != onOneLine {
		t.Errorf("%q is mangled to %q", onOneLine, got)
	}
}
