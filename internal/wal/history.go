package wal

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Branch is one timeline of a history.
type Branch struct {
	Timeline Timeline `json:"timeline"`
	// Begin is where it forked from the branch before it; zero for the first.
	Begin LSN `json:"begin"`
	// Creator is the identity of the data directory that was promoted to make
	// it, or empty if that is not known. Two promotions can pick the same
	// number at the same LSN, and then nothing else tells them apart.
	Creator string `json:"creator,omitempty"`
}

// Same reports whether two branches can be the work of one promotion.
func (b Branch) Same(other Branch) bool {
	return b.Timeline == other.Timeline && b.Begin == other.Begin &&
		(b.Creator == other.Creator || b.Creator == "" || other.Creator == "")
}

// A History is a timeline and its ancestors, oldest first. Treat it as immutable.
type History []Branch

// ParseHistory reads the history file of a timeline. Timeline 1 has no file:
// pass empty content.
func ParseHistory(timeline Timeline, content string) (History, error) {
	var history History
	var begin LSN
	for line := range strings.Lines(content) {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		parent, err := strconv.ParseUint(fields[0], 10, 32)
		if err != nil || len(fields) < 2 || Timeline(parent) <= history.Tip().Timeline {
			return nil, fmt.Errorf("history of timeline %d: line %q does not hold a rising timeline and a WAL location",
				timeline, strings.TrimSpace(line))
		}
		history = append(history, Branch{Timeline: Timeline(parent), Begin: begin})
		if begin, err = ParseLSN(fields[1]); err != nil {
			return nil, fmt.Errorf("history of timeline %d: %w", timeline, err)
		}
	}
	if last := history.Tip().Timeline; timeline <= last {
		return nil, fmt.Errorf("history of timeline %d: it cannot descend from timeline %d", timeline, last)
	}
	return append(history, Branch{Timeline: timeline, Begin: begin}), nil
}

// Tip returns the newest branch, or the zero Branch of an empty history.
func (h History) Tip() Branch {
	if len(h) == 0 {
		return Branch{}
	}
	return h[len(h)-1]
}

// Find returns the branch of a timeline, or the zero Branch.
func (h History) Find(timeline Timeline) Branch {
	for _, branch := range slices.Backward(h) {
		if branch.Timeline == timeline {
			return branch
		}
	}
	return Branch{}
}

// WithCreators returns h with the creators that known has for its branches.
func (h History) WithCreators(known History) History {
	named := slices.Clone(h)
	for i := range min(len(h), len(known)) {
		if !h[i].Same(known[i]) {
			break
		}
		named[i].Creator = known[i].Creator
	}
	return named
}
