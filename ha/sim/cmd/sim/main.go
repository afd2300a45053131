// Command sim runs the failover rules through seeded schedules of faults, or
// tells the story of one.
package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/ha/sim"
)

func main() {
	var (
		first   = flag.Uint64("from", 1, "the first seed")
		count   = flag.Uint64("n", 100_000, "how many schedules to run")
		workers = flag.Int("workers", runtime.GOMAXPROCS(0), "how many to run at once")
		most    = flag.Int("failures", 10, "stop after this many violations")
		safety  = flag.Bool("safety", false, "count only violations that lose data or allow a second writer")
		replay  = flag.Uint64("replay", 0, "print the story of this `seed`, and run no other")
	)
	flag.Parse()
	if flag.NArg() > 0 || *workers < 1 {
		flag.Usage()
		os.Exit(2)
	}
	// Almost nothing outlives a schedule, so the default would collect all the time.
	debug.SetGCPercent(800)

	if *replay != 0 {
		result, err := sim.Replay(*replay, os.Stdout)
		if err != nil || result.Violation != nil {
			os.Exit(1)
		}
		return
	}
	if !sweep(*first, *count, *workers, *most, *safety) {
		fmt.Println("To read what happened: go run ./ha/sim/cmd/sim -replay SEED")
		os.Exit(1)
	}
}

func sweep(first, count uint64, workers, mostFailures int, onlySafety bool) bool {
	var schedules, faults, steps, failures int
	var slowest sim.Result
	limits := map[string]int{}
	began := time.Now()
	sim.Sweep(first, count, workers, func(result sim.Result) bool {
		schedules, faults, steps = schedules+1, faults+result.Faults, steps+result.Steps
		switch {
		case result.Violation != nil && onlySafety && !result.Violation.Unsafe():
		case result.Violation != nil:
			failures++
			fmt.Printf("seed %d: %v\n", result.Seed, result.Violation)
		case result.Limit != "":
			limits[result.Limit]++
		case result.Recovery > slowest.Recovery:
			slowest = result
		}
		return failures < mostFailures
	})
	fmt.Printf("%d schedules, %d faults, %d steps in %s: %d violations\n",
		schedules, faults, steps, time.Since(began).Round(100*time.Millisecond), failures)
	fmt.Printf("slowest to become whole after its faults: %s (seed %d)\n", slowest.Recovery.Round(100*time.Millisecond), slowest.Seed)
	for _, limit := range slices.Sorted(maps.Keys(limits)) {
		fmt.Printf("%d ended at a stated limit: %s\n", limits[limit], limit)
	}
	return failures == 0
}
