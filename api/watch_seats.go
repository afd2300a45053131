package api

import (
	"context"
	"net/netip"
	"slices"
	"sync"
)

// maxWatches is on top of maxConnections, so that streams and health checks never displace each other.
const maxWatches = 128

// watchSeats shares the streams among the addresses that ask, since anyone may.
type watchSeats struct {
	mu sync.Mutex
	// taken is oldest first.
	taken []*watchSeat
}

type watchSeat struct {
	address netip.Addr
	end     context.CancelFunc
}

// enter returns the context of a new stream, and what to call when that is over: nil if there is no room.
func (s *watchSeats) enter(ctx context.Context, address netip.Addr) (_ context.Context, leave func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.taken) == maxWatches && !s.makeRoomFor(address) {
		return ctx, nil
	}
	ctx, end := context.WithCancel(ctx)
	seat := &watchSeat{address, end}
	s.taken = append(s.taken, seat)
	return ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.vacate(seat)
	}
}

// makeRoomFor ends the newest stream of the address that has most. It must be left with
// no fewer than the newcomer, or the two would take the seat from each other for ever.
func (s *watchSeats) makeRoomFor(address netip.Addr) bool {
	counts, loser := map[netip.Addr]int{}, s.taken[0]
	for _, seat := range s.taken {
		if counts[seat.address]++; counts[seat.address] >= counts[loser.address] {
			loser = seat
		}
	}
	if counts[loser.address] <= counts[address]+1 {
		return false
	}
	s.vacate(loser)
	return true
}

func (s *watchSeats) vacate(seat *watchSeat) {
	seat.end()
	s.taken = slices.DeleteFunc(s.taken, func(other *watchSeat) bool { return other == seat })
}
