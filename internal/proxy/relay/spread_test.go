package relay

import (
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"
)

func confineTo(t *testing.T, cpus *unix.CPUSet) {
	threads, err := os.ReadDir("/proc/self/task")
	must(t, err)
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		_ = unix.SchedSetaffinity(id, cpus) // it may have exited
	}
}

// It changes the whole process, so it must not run beside the others.
func TestALoweredCPULimitLeavesEachLoopItsProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	runtime.SetDefaultGOMAXPROCS()
	r, err := Listen(Options{Listen: [2]string{"127.0.0.1:0", "127.0.0.1:0"}, Loops: 1, Log: hclog.NewNullLogger()})
	must(t, err)
	f := fixture{r, t, make(chan struct{})}
	go func() { defer close(f.done); r.Run() }()
	defer func() { r.Drain(0); <-f.done }()
	f.inFirstLoop(func() {})

	var all, one unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &all))
	for cpu := 0; one.Count() == 0; cpu++ {
		if all.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	confineTo(t, &one)
	defer confineTo(t, &all)
	// The runtime looks at its limit once a second.
	for end := time.Now().Add(2 * time.Second); time.Now().Before(end); time.Sleep(tick) {
		if n := runtime.GOMAXPROCS(0); n <= len(r.loops) {
			t.Fatalf("%d loops have %d processors, and leave none for the routes", len(r.loops), n)
		}
	}
}
