// Package lazy keeps work out of a program's start, where pgbatonctl and the
// guard would pay for what only the agent uses, and the agent for rare paths.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp compiles a pattern at its first use.
func Regexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
