package main

import (
	"fmt"
	"time"
)

// rivalName is the system that the studies of interfaces compare with.
const rivalName = "patroni-tuned"

// besidePatroni measures pgbaton, and then the rival. If that was not asked for, theirs is zero.
func besidePatroni[T any](p plan, measure func(system) (T, error)) (ours, theirs T, err error) {
	for _, s := range p.systems {
		switch {
		case s.isPgbaton():
			ours, err = measure(s)
		case s.name == rivalName:
			theirs, err = measure(s)
		}
		if err != nil {
			return ours, theirs, fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return ours, theirs, nil
}

func inMilliseconds(d time.Duration) string {
	if d < 10*time.Millisecond {
		return fmt.Sprintf("%.2f ms", d.Seconds()*1000)
	}
	return fmt.Sprintf("%.0f ms", d.Seconds()*1000)
}
