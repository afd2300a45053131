package ha_test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/pgbaton/pgbaton/ha/sim"
)

var update = flag.Bool("update", false, "rewrite the expected log lines of the scenarios")

const logMarker = "----"

// TestScenarios plays every story in testdata, whose README explains them.
func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			got := play(t, path, string(want))
			if *update {
				if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(strings.Split(string(want), "\n"), strings.Split(got, "\n")); diff != "" {
				t.Errorf("the log differs (-want +got); if it should, run with -update:\n%s", diff)
			}
		})
	}
}

// play returns the script with the log that the agents wrote this time.
func play(t *testing.T, path, script string) string {
	var scenario sim.Scenario
	var played []string
	inLog, expects := false, false
	for i, line := range strings.Split(script, "\n") {
		if inLog = inLog && line != ""; inLog {
			continue
		}
		played = append(played, line)
		switch {
		case line == logMarker:
			inLog, played = true, append(played, scenario.Log()...)
		case line == "":
			scenario.Log()
		case !strings.HasPrefix(line, "#"):
			expects = expects || strings.HasPrefix(line, "expect ")
			if err := scenario.Do(line); err != nil {
				t.Fatalf("%s:%d: %s: %v\n\n%s", path, i+1, line, err, scenario.Story())
			}
		}
	}
	if !expects {
		t.Error("the scenario expects no outcome")
	}
	return strings.Join(played, "\n")
}
