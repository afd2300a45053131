package ha

import "fmt"

// A Decision is what a node is doing, and why, in plain words. Its text holds
// nothing that changes while the decision stands, so it can be logged on change.
type Decision struct {
	Mood   Mood
	format string
	args   []any
}

// A Mood says how much attention a decision deserves.
type Mood uint8

// The moods.
const (
	// Steady is a state to stay in.
	Steady Mood = iota + 1
	// Busy is a step on the way to one.
	Busy
	// Troubled is a failure, or a wait that only something else can end.
	Troubled
)

func (d Decision) String() string { return fmt.Sprintf(d.format, d.args...) }

// made is false of the zero Decision, with which a rule says that it does not apply.
func (d Decision) made() bool { return d.Mood != 0 }

func (d Decision) or(other Decision) Decision {
	if d.made() {
		return d
	}
	return other
}

func steady(format string, args ...any) Decision   { return Decision{Steady, format, args} }
func busy(format string, args ...any) Decision     { return Decision{Busy, format, args} }
func troubled(format string, args ...any) Decision { return Decision{Troubled, format, args} }
