package sim_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/ha/sim"
)

func TestSchedulesKeepThePromises(t *testing.T) {
	const count = 3000
	ran, excused := 0, 0
	sim.Sweep(1, count, runtime.GOMAXPROCS(0), func(result sim.Result) bool {
		if ran++; result.Limit != "" {
			excused++
		}
		if result.Violation != nil {
			t.Errorf("%v\nto read what happened: go run ./ha/sim/cmd/sim -replay %d", result.Violation, result.Seed)
		}
		return result.Violation == nil
	})
	if !t.Failed() && (ran != count || excused > count/10) {
		t.Errorf("%d of %d schedules ran, and %d ended at a limit: too few were held to recovering", ran, count, excused)
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := uint64(1); seed <= 50; seed++ {
		var first, second strings.Builder
		told, err := sim.Replay(seed, &first)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := sim.Replay(seed, &second); err != nil {
			t.Fatal(err)
		}
		if first.Len() == 0 || first.String() != second.String() {
			t.Errorf("seed %d tells two different stories", seed)
		}
		if silent := sim.Run(seed); silent.Steps != told.Steps || silent.Recovery != told.Recovery {
			t.Errorf("seed %d runs differently when its story is told: %+v, not %+v", seed, told, silent)
		}
	}
}
