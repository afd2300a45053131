package ha

import (
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
)

func TestPublishingWaitsOnlyForAQuickHandover(t *testing.T) {
	var h hush
	for _, step := range []struct {
		what           string
		millisecond    int
		headed, hushed bool
	}{
		{"a start with no leader", 1000, false, false},
		{"the first leader", 1100, true, false},
		{"the leader goes", 2000, false, true},
		{"its successor serves", 2200, true, true},
		{"clients are reconnecting", 2299, true, true},
		{"they have had their time", 2300, true, false},
		{"the leader goes again", 3000, false, true},
		{"the election is still young", 3749, false, true},
		{"the election drags on", 3750, false, false},
		{"a late successor", 5000, true, false},
	} {
		now := mono.Instant(time.Duration(step.millisecond) * time.Millisecond)
		if hushed := now < h.note(step.headed, now); hushed != step.hushed {
			t.Errorf("%s: hushed is %v", step.what, hushed)
		}
	}
}
