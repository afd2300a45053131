package relay

import "sync/atomic"

// A Refusal is why a client was turned away.
type Refusal uint8

// The refusals.
const (
	AtLimit Refusal = iota
	NoServer
	Trusted
	BadGreeting
	refusalKinds
)

func (r Refusal) String() string { return [...]string{"limit", "no_server", "trust", "protocol"}[r] }

// Stats may be read at any time. The arrays are by Port.
type Stats struct {
	// Open counts the connections within the limit, and Held those of them that wait for a server.
	Open, Held [2]atomic.Int64
	Accepted   [2]atomic.Int64
	Refused    [2][refusalKinds]atomic.Int64
	// Retried counts the attempts on a server that failed, and Cut the sessions closed on a deposed primary.
	Retried, Cut, Cancels atomic.Int64
}
