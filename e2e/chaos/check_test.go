package main

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/ledger"
)

func second(n int) time.Time { return time.Unix(int64(n), 0) }

// failover is a sound history: a commits 2 and a local 3, b takes over and
// commits 4, and 6 is read though its writer never heard of it.
func failover() history {
	return history{
		acks: []ledger.Ack{
			{ID: 2, Server: "a", Timeline: 1, Durable: true, Sent: second(1), Acked: second(2)},
			{ID: 3, Server: "a", Timeline: 1, Sent: second(2), Acked: second(3)},
			{ID: 4, Server: "b", Timeline: 2, Durable: true, Sent: second(4), Acked: second(5)},
		},
		sightings: []ledger.Sighting{{ID: 6, Server: "b", At: second(6)}},
		tables:    []table{{"a", []int64{2, 4, 6}}, {"b", []int64{2, 4, 6}}},
	}
}

func TestTheCheckerFindsEachViolationAndNoOther(t *testing.T) {
	holding := func(a, b []int64) func(*history) {
		return func(h *history) { h.tables = []table{{"a", a}, {"b", b}} }
	}
	staleWrite := func(durable bool, thaws ...thaw) func(*history) {
		return func(h *history) {
			h.acks = append(h.acks, ledger.Ack{ID: 6, Server: "a", Timeline: 1, Durable: durable, Sent: second(10), Acked: second(12)})
			h.thaws = thaws
		}
	}
	thawed := func(server string, at int) thaw { return thaw{server, second(at), second(at)} }

	for name, c := range map[string]struct {
		change func(*history)
		want   error
	}{
		"only a local commit is lost":      {func(*history) {}, nil},
		"a durable commit is lost":         {holding([]int64{4, 6}, []int64{4, 6}), errLost},
		"a row that was read is gone":      {holding([]int64{2, 4}, []int64{2, 4}), errVanished},
		"one node has a row more":          {holding([]int64{2, 4, 6}, []int64{2, 3, 4, 6}), errDiverged},
		"as many rows, but others":         {holding([]int64{2, 4, 6, 7}, []int64{2, 3, 4, 6}), errDiverged},
		"a stale local commit":             {staleWrite(false), errTwoWriters},
		"a stale local commit on waking":   {staleWrite(false, thawed("a", 11)), nil},
		"a stale durable commit on waking": {staleWrite(true, thawed("a", 11)), errTwoWriters},
		"another host woke":                {staleWrite(false, thawed("b", 11)), errTwoWriters},
		"the host woke earlier":            {staleWrite(false, thawed("a", 8)), errTwoWriters},
		"the host woke later":              {staleWrite(false, thawed("a", 13)), errTwoWriters},
	} {
		h := failover()
		c.change(&h)
		err := h.check()
		for _, violation := range []error{errLost, errVanished, errDiverged, errTwoWriters} {
			if errors.Is(err, violation) != errors.Is(c.want, violation) {
				t.Errorf("%s: got %v, want %v", name, err, c.want)
			}
		}
	}
}

func TestASeedFixesTheFaults(t *testing.T) {
	draw := func(seed uint64) (episodes []episode) {
		random := rand.New(rand.NewPCG(seed, 3))
		for range 20 {
			episodes = append(episodes, drawEpisode(random, allKinds, time.Second))
		}
		return episodes
	}
	if !reflect.DeepEqual(draw(1), draw(1)) || reflect.DeepEqual(draw(1), draw(2)) {
		t.Error("the episodes do not follow from the seed")
	}
}

func TestALeakIsFoundButNotAWarmUpOrASpike(t *testing.T) {
	for name, c := range map[string]struct {
		extra func(i int) lab.Usage
		leaks bool
	}{
		"warm-up":     {func(i int) lab.Usage { return lab.Usage{Memory: min(i, 20) << 20} }, false},
		"spike":       {func(i int) lab.Usage { return lab.Usage{Goroutines: i / 99 * 500} }, false},
		"memory":      {func(i int) lab.Usage { return lab.Usage{Memory: i << 18} }, true},
		"threads":     {func(i int) lab.Usage { return lab.Usage{Threads: i / 4} }, true},
		"goroutines":  {func(i int) lab.Usage { return lab.Usage{Goroutines: i / 4} }, true},
		"descriptors": {func(i int) lab.Usage { return lab.Usage{Descriptors: i / 4} }, true},
	} {
		var samples []lab.Usage
		for i := range 100 {
			samples = append(samples, c.extra(i))
		}
		if trend, err := flat(samples); (err != nil) != c.leaks {
			t.Errorf("%s: %s: %v", name, trend, err)
		}
	}
}
