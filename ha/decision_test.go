package ha

import (
	"errors"
	"testing"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

func TestADecisionRepeatsOnlyIfItReadsTheSame(t *testing.T) {
	one, two := &cluster.Quorum{Voters: []cluster.Voter{{Name: "b"}}, Acks: 1}, &cluster.Quorum{}
	idle := func() []Decision {
		return []Decision{
			steady("leading"), steady("streaming from %s", "a"), steady("streaming from %s", "b"),
			steady("waiting for %v", one), steady("waiting for %v", two),
		}
	}
	for _, d := range idle() {
		for _, last := range idle() {
			if d.Repeats(last) != (d.String() == last.String()) {
				t.Errorf("%q after %q: Repeats is %t", d, last, d.Repeats(last))
			}
		}
	}
	// These cannot be compared with ==, or may have changed inside.
	for _, arg := range []any{*one, busy("a cause"), errors.New("a failure")} {
		if d := busy("%v", arg); d.Repeats(d) {
			t.Errorf("%T is taken on trust", arg)
		}
	}
}
