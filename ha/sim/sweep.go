package sim

import (
	"sync"
	"sync/atomic"
)

// Sweep runs count schedules, from seed first on, on several goroutines. It
// hands each result to report, one at a time, and stops early if that returns false.
func Sweep(first, count uint64, workers int, report func(Result) bool) {
	var (
		begun   atomic.Uint64
		running sync.WaitGroup
		turn    sync.Mutex
		stopped bool
	)
	deliver := func(result Result) bool {
		turn.Lock()
		defer turn.Unlock()
		stopped = stopped || !report(result)
		return !stopped
	}
	for range workers {
		running.Go(func() {
			for {
				if i := begun.Add(1) - 1; i >= count || !deliver(Run(first+i)) {
					return
				}
			}
		})
	}
	running.Wait()
}
