// Package layout_test keeps the import rules of docs/architecture.md.
package layout_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

const module = "github.com/pgbaton/pgbaton/"

// A fence says what some packages may not import. Both patterns match whole paths, without the module's.
type fence struct {
	why, packages, barred, except string
}

var fences = []fence{
	{
		"the rules do no I/O", `ha|internal/(cluster|pgstate|wal|clock/mono)`,
		`(os|net|syscall|io/fs|log)(/.*)?|context|.*\..*|internal/.*|api|dcs|promote|ha/agent`,
		`internal/(cluster|pgstate|wal|clock/mono)|net/netip`,
	},
	{"only dcs and the chart's etcd talk to etcd", `api|ha(/.*)?|promote|rewind|cmd/.*|internal/.*`, `go\.etcd\.io/.*`, ``},
	{"dcs knows no PostgreSQL", `dcs`, `github\.com/jackc/.*|internal/(postgres|pgbin|pgstate|datadir)|promote|rewind`, ``},
	{"the REST server answers from snapshots", `api`, `github\.com/jackc/.*|internal/(postgres|datadir|slots)|promote|ha/agent`, ``},
	{"work on a server touches no etcd", `promote|rewind`, `dcs|api|ha(/.*)?`, ``},
	{"nothing internal imports upward", `internal/.*`, `api|dcs|ha(/.*)?|promote|rewind`, ``},
	{"the agent is not built from its clients", `api|dcs|ha(/.*)?|promote|rewind`, `internal/(cli|demo|proxy.*)`, ``},
	{"only the demo's own program holds an etcd server", `cmd/pgbaton(ctl)?|internal/.*`, `internal/demo`, ``},
	{"the product is not built from its tests", `api|dcs|ha|ha/agent|promote|rewind|cmd/.*|internal/.*`, `e2e.*|ha/sim.*|internal/manualtest`, ``},
}

// gates are the ways through the fences, by package.
var gates = map[string]string{
	"internal/cli":      `api|dcs|ha`,
	"internal/proxy":    `api|dcs`,
	"internal/demo":     `api|go\.etcd\.io/.*`,
	"internal/etcdjoin": `go\.etcd\.io/.*`,
}

func matches(pattern, path string) bool {
	return regexp.MustCompile(`^(` + pattern + `)$`).MatchString(path)
}

func TestImportsKeepToTheLayout(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil || !strings.Contains(string(listing), module+"ha/agent ") {
		t.Fatalf("go list: %v\n%s", err, listing)
	}
	for line := range strings.Lines(strings.ReplaceAll(string(listing), module, "")) {
		paths := strings.Fields(line)
		for _, f := range fences {
			if !matches(f.packages, paths[0]) {
				continue
			}
			for _, imported := range paths[1:] {
				if matches(f.barred, imported) && !matches(f.except, imported) && !matches(gates[paths[0]], imported) {
					t.Errorf("%s imports %s, but %s", paths[0], imported, f.why)
				}
			}
		}
	}
}
