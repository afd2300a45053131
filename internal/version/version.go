// Package version says which release of pgbaton this is.
package version

import (
	"cmp"
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
)

// The Makefile sets these with -ldflags -X. Other builds have what Go recorded.
var release, commit string

const commitDigits = 12

var pseudoVersion = regexp.MustCompile(`\d{14}-([0-9a-f]{12})$`)

var builtRelease, builtCommit = func() (string, string) {
	info, _ := debug.ReadBuildInfo() // nil if there is none
	return recorded(info)
}()

// String returns the release, such as 1.2.3.
func String() string { return cmp.Or(release, builtRelease, "devel") }

// Build returns the release, the commit, the compiler and the platform.
func Build() string {
	return fmt.Sprintf("%s (commit %.*s, %s, %s/%s)", String(),
		commitDigits, cmp.Or(commit, builtCommit, "unknown"), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func recorded(info *debug.BuildInfo) (release, commit string) {
	if info == nil {
		return "", ""
	}
	if strings.HasPrefix(info.Main.Version, "v") {
		release = info.Main.Version[1:]
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			return release, setting.Value
		}
	}
	// `go install MODULE@COMMIT` has no repository to ask.
	if match := pseudoVersion.FindStringSubmatch(release); match != nil {
		return release, match[1]
	}
	return release, ""
}
