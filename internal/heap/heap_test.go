package heap

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func TestThePaceFollowsTheLoad(t *testing.T) {
	t.Setenv("GOGC", "")
	Adapt()
	collectUntil := func(percent uint64, gap time.Duration) {
		t.Helper()
		sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		for began := time.Now(); time.Since(began) < 30*time.Second; {
			runtime.GC()
			time.Sleep(gap)
			if metrics.Read(sample); sample[0].Value.Uint64() == percent {
				return
			}
		}
		t.Fatalf("with collections %s apart, GOGC is %d, not %d", gap, sample[0].Value.Uint64(), percent)
	}
	collectUntil(busyPercent, time.Millisecond)
	collectUntil(idlePercent, busyGap+busyGap/10)
}
