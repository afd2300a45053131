// Package version says which release of pgbaton this is.
package version

import (
	"runtime/debug"
	"strings"
)

// release is set with -ldflags "-X github.com/pgbaton/pgbaton/internal/version.release=1.2.3".
var release string

// String returns the release, or else the module version that Go recorded.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version[1:]
	}
	return "devel"
}
