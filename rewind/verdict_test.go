package rewind

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// The model spells a log out: who wrote the byte before each position.
func writerOf(h wal.History, lsn wal.LSN) (writer wal.Branch) {
	for _, branch := range h {
		if branch.Begin < lsn {
			writer = branch
		}
	}
	return writer
}

func TestJudgeAgreesWithASpelledOutLog(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lsn := func(low, high wal.LSN) wal.LSN { return wal.LSN(rapid.IntRange(int(low), int(high)).Draw(t, "lsn")) }
		tree := []wal.History{{{Timeline: 1}}}
		for i := range rapid.IntRange(0, 6).Draw(t, "promotions") {
			parent := rapid.SampledFrom(tree).Draw(t, "parent")
			tip := parent.Tip()
			number := tip.Timeline + wal.Timeline(rapid.IntRange(1, 2).Draw(t, "skip"))
			tree = append(tree, append(slices.Clone(parent), wal.Branch{Timeline: number, Begin: tip.Begin + lsn(1, 3), Creator: fmt.Sprint(i)}))
		}
		mine, theirs := rapid.SampledFrom(tree).Draw(t, "local"), rapid.SampledFrom(tree).Draw(t, "source")
		at := func(lsn wal.LSN) wal.Position { return wal.Position{Timeline: writerOf(mine, lsn).Timeline, LSN: lsn} }
		end := lsn(1, 20)
		local := pgstate.Data{Condition: pgstate.Intact, SystemID: "1", History: mine, End: at(end), Applied: at(lsn(1, end))}
		common, twin := wal.LSN(0), false
		for p := wal.LSN(1); p <= end; p++ {
			if writer := writerOf(mine, p); writer == writerOf(theirs, p) {
				common = p
			} else if other := theirs.Find(writer.Timeline); other.Timeline != 0 && other != writer {
				twin = true
			}
		}
		want := Follow
		switch {
		case local.Applied.LSN > common && twin:
			want = Clone
		case local.Applied.LSN > common:
			want = Rewind
		case end > common || !slices.Contains(theirs, mine.Tip()):
			want = Trim
		}
		if got := Judge(local, Source{SystemID: "1", History: theirs, Checkpointed: true}, true); got.Way != want || got.Fork != at(common) {
			t.Fatalf("got %+v, want way %d at %s", got, want, at(common))
		}
		early, off := Judge(local, Source{SystemID: "1", History: theirs, Checkpointed: false}, true), Judge(local, Source{SystemID: "1", History: theirs, Checkpointed: true}, false)
		if want == Rewind && (early.Way != Wait || off.Way != Clone) {
			t.Fatalf("before the checkpoint %+v, with rewinds off %+v", early, off)
		}
		if got := Judge(local, Source{SystemID: "2", History: theirs, Checkpointed: true}, true); got.Way != Wait {
			t.Fatalf("for another system %+v", got)
		}
	})
}
