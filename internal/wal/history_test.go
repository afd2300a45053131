package wal

import (
	"fmt"
	"slices"
	"testing"
)

const twoForks = "1\t0/3000060\tno recovery target specified\n\n# a comment\n3\tA/0\tbefore 2000-01-01\n"

func TestParseHistory(t *testing.T) {
	got, err := ParseHistory(4, twoForks)
	if want := (History{{Timeline: 1}, {Timeline: 3, Begin: 0x3000060}, {Timeline: 4, Begin: 10 << 32}}); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if got, err := ParseHistory(1, ""); err != nil || !slices.Equal(got, History{{Timeline: 1}}) {
		t.Errorf("timeline 1: got %v, %v", got, err)
	}
	for _, bad := range []string{"1", "x 0/1", "0 0/1", "1 5", "1 0/100000000", "2 0/1\n2 0/2", "4 0/1"} {
		if got, err := ParseHistory(4, bad); err == nil {
			t.Errorf("%q: got %v", bad, got)
		}
	}
}

func TestCreatorsStopAtTheFork(t *testing.T) {
	known := History{{1, 0, "a"}, {2, 64, "b"}, {3, 128, "c"}}
	got := History{{1, 0, ""}, {2, 96, ""}, {3, 128, ""}}.WithCreators(known)
	if want := (History{{1, 0, "a"}, {2, 96, ""}, {3, 128, ""}}); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	if known[1].Same(Branch{2, 64, "c"}) {
		t.Error("two promotions at one position passed for one")
	}
}

func FuzzParseHistory(f *testing.F) {
	f.Add(uint32(4), twoForks)
	f.Add(uint32(0), "")
	f.Add(uint32(2), "1 FFFFFFFF/FFFFFFFF")
	f.Fuzz(func(t *testing.T, timeline uint32, content string) {
		history, err := ParseHistory(Timeline(timeline), content)
		if err != nil {
			return
		}
		var text []byte
		for i, branch := range history[1:] {
			if branch.Timeline <= history[i].Timeline {
				t.Fatalf("the timelines of %v do not rise", history)
			}
			text = fmt.Appendf(text, "%d\t%s\n", history[i].Timeline, branch.Begin)
		}
		if again, err := ParseHistory(Timeline(timeline), string(text)); err != nil || !slices.Equal(again, history) {
			t.Fatalf("%v was read back as %v, %v", history, again, err)
		}
	})
}
