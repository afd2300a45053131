package manualtest

import (
	"os/exec"
	"path/filepath"
	"testing"
)

func TestTheManualListsTheFlagsOfPgbaton(t *testing.T) {
	dir := t.TempDir()
	run := func(program string, args ...string) string {
		t.Helper()
		output, err := exec.Command(program, args...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s %v: %v\n%s", program, args, err, output)
		}
		return string(output)
	}
	run("go", "build", "-buildvcs=false", "-ldflags=-s", "-o", dir, "../../cmd/pgbaton...")
	pgbaton, page := filepath.Join(dir, "pgbaton"), Read(t, "docs/agent.md")
	SameFlags(t, page.Section(t, "Checking and generating a configuration").Rows(t, "Flag"), run(pgbaton, "--help"))
	SameFlags(t, page.Section(t, "The demo").Rows(t, "Flag"), run(pgbaton, "demo", "--help"))

	options := Read(t, "docs/proxy.md").Rows(t, "Option")
	defaults := SameFlags(t, options, run(pgbaton, "proxy", "--help"))
	for _, row := range options {
		for _, flag := range row[0].Find(flagPattern) {
			if documented, _ := row[1].Literal(); defaults[flag] != "" && documented != defaults[flag] {
				t.Errorf("the default of %s is %s, not %s", flag, defaults[flag], row[1])
			}
		}
	}
	if defaults["--primary-listen"] == "" {
		t.Error("the help's defaults were not understood")
	}
}
