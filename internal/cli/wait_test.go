package cli

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

func TestDisplaysShowACopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines, bar strings.Builder
		for _, d := range []display{&lineDisplay{app: &app{Terminal: Terminal{Out: &lines}}}, newBarDisplay(&bar, 100)} {
			for _, done := range []uint64{1, 2, 50, 100, 120} {
				d.show("the reinit", &obstacle{reason: "b: cloning", copied: &cluster.Progress{Done: done * mebibyte, Total: 100 * mebibyte}})
				time.Sleep(time.Second)
			}
			d.show("the reinit", &obstacle{reason: "b: starting"})
			time.Sleep(time.Second)
			d.end("the reinit", nil)
		}
		if got := lines.String(); strings.Count(got, "\n") != 4 || !strings.Contains(got, "b: cloning (50%, 50 of 100 MiB)\n") {
			t.Errorf("want a line for each tenth reached, and each reason:\n%s", got)
		}
		for _, want := range []string{"50.00% [###", "b: starting", "done!"} {
			if !strings.Contains(bar.String(), want) {
				t.Errorf("the bar never showed %q:\n%q", want, &bar)
			}
		}
	})
}
