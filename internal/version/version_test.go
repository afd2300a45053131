package version

import (
	"runtime/debug"
	"testing"
)

func TestWhatGoRecordedIsRead(t *testing.T) {
	const hash = "63712c4f0a1b2c3d4e5f60718293a4b5c6d7e8f9"
	for _, c := range []struct{ how, version, revision, release, commit string }{
		{"go build at a tag", "v1.2.3", hash, "1.2.3", hash},
		{"go build with no tags", "v0.0.0-20270104132425-63712c4f0a1b+dirty", hash, "0.0.0-20270104132425-63712c4f0a1b+dirty", hash},
		{"go install of a commit", "v1.2.4-0.20270104132425-63712c4f0a1b", "", "1.2.4-0.20270104132425-63712c4f0a1b", "63712c4f0a1b"},
		{"go install of a tag", "v1.2.3", "", "1.2.3", ""},
		{"go build outside git", "(devel)", "", "", ""},
	} {
		info := &debug.BuildInfo{Main: debug.Module{Version: c.version}}
		if c.revision != "" {
			info.Settings = []debug.BuildSetting{{Key: "vcs", Value: "git"}, {Key: "vcs.revision", Value: c.revision}}
		}
		if release, commit := recorded(info); release != c.release || commit != c.commit {
			t.Errorf("%s: got %q and %q, want %q and %q", c.how, release, commit, c.release, c.commit)
		}
	}
}
