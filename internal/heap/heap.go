// Package heap keeps an idle process's heap small, and leaves a busy one's room to work.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"time"
)

const (
	// These are values of GOGC. The least heap is 4 MB at 100, and in proportion.
	idlePercent, busyPercent = 30, 100
	// busyGap is the time between collections below which a process counts as busy.
	busyGap = time.Second
)

// Adapt sets the collector's pace after each collection, unless GOGC sets it.
func Adapt() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(idlePercent)
		afterCollection(time.Now(), idlePercent)
	}
}

func afterCollection(previous time.Time, percent int) {
	// An object with a pointer shares its memory with no other, so the next collection frees it.
	runtime.AddCleanup(new(*byte), func(previous time.Time) {
		next := idlePercent
		if time.Since(previous) < busyGap {
			next = busyPercent
		}
		if next != percent {
			debug.SetGCPercent(next)
		}
		afterCollection(time.Now(), next)
	}, previous)
}
