package procs

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"slices"
)

// countChildren is cheap, but may miss some while others exit. If the kernel does not tell, it says many.
func countChildren(pid int) int {
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	if err != nil {
		return math.MaxInt
	}
	return len(bytes.Fields(children))
}

func childrenOf(pid int) ([]entry, error) {
	all, err := table()
	return slices.DeleteFunc(all, func(e entry) bool { return e.parent != pid }), err
}

// HasChildren cheaply says whether a single-threaded process may have a child.
func HasChildren(pid int) bool { return countChildren(pid) > 0 }

// Alone reports whether a postmaster is all that is left of its server, but for the log collector.
func Alone(dataDir string, postmaster int) bool {
	if countChildren(postmaster) > 1 {
		return false
	}
	members, err := serverOn(dataDir).members()
	return err == nil && !slices.ContainsFunc(members, func(e entry) bool { return e.pid != postmaster && !e.isLogger() })
}

func (e entry) isLogger() bool {
	return loggerTitle().MatchString(e.title()) && !clientAddress().MatchString(e.title())
}
