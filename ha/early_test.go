package ha

import (
	"testing"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// b foretold timeline 2 and made 3. c followed it there, and was promoted before it heard a heartbeat.
func TestPromotionKeepsTheCreatorOfARenumberedTimeline(t *testing.T) {
	var n Node
	n.memory.DataID, n.memory.ForetoldIn = "c", 3
	n.memory.Lineage = wal.History{{Timeline: 1, Creator: "a"}, {Timeline: 2, Begin: 0x100, Creator: "b"}}
	n.learnData(pgstate.Data{Condition: pgstate.Intact, ID: "c",
		History: wal.History{{Timeline: 1}, {Timeline: 3, Begin: 0x100}, {Timeline: 4, Begin: 0x200}}})
	for timeline, want := range map[wal.Timeline]string{1: "a", 3: "b", 4: "c"} {
		if got := n.memory.Lineage.Find(timeline).Creator; got != want {
			t.Errorf("timeline %d is put down to %q, not %q", timeline, got, want)
		}
	}
}

func TestForetoldFitLapsesWithItsTerm(t *testing.T) {
	history := wal.History{{Timeline: 1, Creator: "a"}, {Timeline: 2, Begin: 0x100, Creator: "b"}}
	for term, want := range map[uint64]bool{3: true, 4: false} {
		var n Node
		n.memory.Lineage, n.memory.ForetoldIn, n.memory.Record = history, 3, &cluster.Record{Term: term}
		if got := n.judgedBy(history); got != want {
			t.Errorf("in term %d, a fit foretold in term 3 counts: %v", term, got)
		}
	}
}
