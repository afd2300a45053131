package ledger

import (
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/wal"
)

func at(second int) time.Time { return time.Unix(int64(second), 0) }

func durable(server string, timeline wal.Timeline, sent, acked int) Ack {
	return Ack{Server: server, Timeline: timeline, Durable: true, Sent: at(sent), Acked: at(acked)}
}

func TestLongestGap(t *testing.T) {
	acks := []Ack{durable("a", 1, 9, 10), durable("a", 1, 10, 11), {Server: "a", Acked: at(13)}, durable("b", 2, 15, 16)}
	for name, c := range map[string]struct{ from, to, want int }{
		"a local commit does not end a gap": {9, 17, 5},
		"silence at the start":              {0, 17, 10},
		"silence at the end":                {9, 30, 14},
		"no commit at all":                  {12, 15, 3},
	} {
		if got := longestGap(acks, at(c.from), at(c.to)); got != time.Duration(c.want)*time.Second {
			t.Errorf("%s: got %s, want %d s", name, got, c.want)
		}
	}
}

func TestOverlaps(t *testing.T) {
	for name, c := range map[string]struct {
		last Ack
		want int
	}{
		"a late answer to an early write": {durable("a", 1, 3, 9), 0},
		"a stale primary":                 {durable("a", 1, 6, 7), 1},
		"a stale primary's local commit":  {Ack{Server: "a", Timeline: 1, Sent: at(6), Acked: at(7)}, 1},
		"a twin timeline":                 {durable("c", 2, 6, 7), 1},
		"the old primary promoted again":  {durable("a", 3, 6, 7), 0},
	} {
		if got := FindOverlaps([]Ack{durable("a", 1, 1, 2), durable("b", 2, 4, 5), c.last}); len(got) != c.want {
			t.Errorf("%s: got %v, want %d overlaps", name, got, c.want)
		}
	}
}
