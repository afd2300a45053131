package ha

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// A Decision is what a node is doing, and why, in plain words. Its text holds
// nothing that changes while the decision stands, so it can be logged on change.
type Decision struct {
	Mood   Mood
	format string
	args   []any
	remedy command
}

// A command is something that an operator can run to end a wait. NAME stands for the member.
type command string

const (
	resumeCommand     command = "pgbatonctl resume"
	reinitCommand     command = "pgbatonctl reinit SCOPE NAME"
	acceptLossCommand command = "pgbatonctl failover --candidate NAME --accept-data-loss"
)

func (d Decision) endedBy(remedy command) Decision {
	d.remedy = remedy
	return d
}

// Remedy returns the command that would end a member's wait, or nothing.
func (d Decision) Remedy(scope, name string) string {
	if d.remedy == "" {
		return ""
	}
	return strings.NewReplacer("SCOPE", scope, "NAME", name).Replace(string(d.remedy))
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

// Repeats reports whether d is sure to read as last did, without the cost of wording it.
func (d Decision) Repeats(last Decision) bool {
	return d.format == last.format && slices.EqualFunc(d.args, last.args, func(a, b any) bool {
		switch a.(type) {
		case string, *cluster.Quorum: // a record's, so immutable
			return a == b
		}
		return false
	})
}

// made is false of the zero Decision, with which a rule says that it does not apply.
func (d Decision) made() bool { return d.Mood != 0 }

func (d Decision) or(other Decision) Decision {
	if d.made() {
		return d
	}
	return other
}

func steady(format string, args ...any) Decision {
	return Decision{Mood: Steady, format: format, args: args}
}
func busy(format string, args ...any) Decision {
	return Decision{Mood: Busy, format: format, args: args}
}
func troubled(format string, args ...any) Decision {
	return Decision{Mood: Troubled, format: format, args: args}
}
