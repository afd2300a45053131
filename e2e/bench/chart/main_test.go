package main

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTheChartShowsThePagesFigures(t *testing.T) {
	t.Chdir("../../..")
	page, pageErr := os.ReadFile(pagePath)
	kept, keptErr := os.ReadFile(chartPath)
	drawn, err := draw(string(page))
	if pageErr != nil || keptErr != nil || err != nil {
		t.Fatal(pageErr, keptErr, err)
	}
	if diff := cmp.Diff(string(kept), string(drawn)); diff != "" {
		t.Errorf("run `go run ./e2e/bench/chart`:\n%s", diff)
	}
}

func TestBarsFollowTheirColumns(t *testing.T) {
	groups, err := readGroups(strings.Join([]string{
		"| Fault | pgbaton | Target | Patroni, defaults | Patroni, tuned |",
		"|---|---|---|---|---|",
		"| Ours alone | 1 s | 2 s |  |  |",
		"| Lost | 4.5 s | 2 s | 45 s (3 lost) | 22.5 s |", "",
	}, "\n"))
	want := []group{{Title: "Lost", Y: top, Bars: []bar{
		{plotLeft, top, plotWidth / 10, systems[0].Colour, "4.5 s"},
		{plotLeft, top + barHeight, plotWidth / 2, systems[1].Colour, "22.5 s"},
		{plotLeft, top + 2*barHeight, plotWidth, systems[2].Colour, "45 s (3 lost)"},
	}}}
	if diff := cmp.Diff(want, groups); err != nil || diff != "" {
		t.Error(err, diff)
	}
}
