package slots

import (
	"testing"

	"github.com/pgbaton/pgbaton/internal/wal"
)

func TestALookoutKeepsEachConsumersFirstRequestForOneTerm(t *testing.T) {
	l := lookout{first: map[string]wal.LSN{}}
	resumedAt := func(standby bool) wal.LSN {
		n := node{standby: standby, slots: map[string]slot{"cdc": {resumedAt: 950}}}
		l.inform(n)
		return n.slots["cdc"].resumedAt
	}
	if l.note("cdc", nil) || resumedAt(false) != 950 {
		t.Error("a slot that nobody had asked to send passed for one whose consumer had come")
	}
	for _, at := range []*wal.LSN{new(wal.LSN(801)), new(wal.LSN(900)), nil} {
		if !l.note("cdc", at) || resumedAt(false) != 801 {
			t.Errorf("the first request was forgotten: %v", l.first)
		}
	}
	if resumedAt(true) != 950 || resumedAt(false) != 950 {
		t.Error("a request outlived the term")
	}
}
