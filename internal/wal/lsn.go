// Package wal has the vocabulary of PostgreSQL's write-ahead log: positions,
// timelines and their histories. It does no I/O.
package wal

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// An LSN is a byte offset into the log. After a timeline fork, equal LSNs can
// name different records: compare histories first.
type LSN uint64

// ParseLSN reads the X/Y form that PostgreSQL prints.
func ParseLSN(text string) (LSN, error) {
	highText, lowText, _ := strings.Cut(text, "/")
	high, highErr := strconv.ParseUint(highText, 16, 32)
	low, lowErr := strconv.ParseUint(lowText, 16, 32)
	if highErr != nil || lowErr != nil {
		return 0, fmt.Errorf("%q is not a WAL location such as 0/3000060", text)
	}
	return LSN(high<<32 | low), nil
}

func (l LSN) String() string { return fmt.Sprintf("%X/%X", uint64(l)>>32, uint64(l)&0xFFFFFFFF) }

// Behind returns how many bytes l trails other, or zero if it does not.
func (l LSN) Behind(other LSN) uint64 { return uint64(max(l, other) - l) }

// A Timeline numbers one branch of the log. Every promotion starts a new one.
type Timeline uint32

// A Position is a place in the log.
type Position struct {
	Timeline Timeline `json:"timeline"`
	LSN      LSN      `json:"lsn"`
}

// Compare orders positions by timeline, then by LSN.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Timeline, other.Timeline), cmp.Compare(p.LSN, other.LSN))
}

func (p Position) String() string { return fmt.Sprintf("%s on timeline %d", p.LSN, p.Timeline) }
