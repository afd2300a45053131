// Package subscriptions keeps a primary's logical subscriptions from telling
// their publishers that a transaction is safe before the standbys have it.
//
// It changes one option of a subscription, synchronous_commit. It never
// connects to a publisher, and knows nothing of etcd or of who should lead.
package subscriptions

import (
	"errors"
	"slices"
	"strings"
)

// A Subscription is one look at a row of pg_subscription and at its workers.
type Subscription struct {
	OID            uint32
	Name, Database string
	// Commit is its synchronous_commit, as it was typed.
	Commit string
	// Reachable is false if its database allows no connections.
	Reachable bool
	// Running says that it has a worker.
	Running bool
	// Waits tell apart the commits for which its workers await the standbys.
	Waits []string
}

// waitsForFlush reports whether its commits are on a standby's disk before the
// publisher hears of them. With remote_write they are only in its memory.
func (s Subscription) waitsForFlush() bool {
	return slices.Contains([]string{"on", "true", "yes", "1", "remote_apply"}, strings.ToLower(s.Commit))
}

// A Situation is what the cluster asks of the primary's subscriptions.
type Situation struct {
	// Synchronous says that commits wait for standbys, when there are any.
	Synchronous bool
	// OptedOut says that the subscriptions are to be left alone.
	OptedOut bool
	// Closed says that the server was restarted, and may hold commits that no standby has.
	Closed bool
}

// An action is something to do to a subscription.
type action uint8

const (
	// secure makes its commits wait.
	secure action = iota + 1
	// hold keeps new workers from starting until the standbys have all that is
	// committed now. A new worker confirms whatever the last one committed,
	// whether or not that one's wait had ended.
	hold
	// stopAndHold also ends the workers that run, which started with no hold.
	stopAndHold
)

type step struct {
	action       action
	subscription Subscription
}

// plan returns what to do, given this look and the one before.
func plan(situation Situation, now, before []Subscription) (steps []step) {
	if !situation.Synchronous || situation.OptedOut {
		return nil
	}
	for _, s := range now {
		switch {
		case !s.Reachable:
		case situation.Closed && s.Running:
			steps = append(steps, step{stopAndHold, s})
		case !s.waitsForFlush():
			steps = append(steps, step{secure, s})
		case stalled(s, before):
			steps = append(steps, step{hold, s})
		}
	}
	return steps
}

// stalled reports whether a worker still waits for the commit that it waited
// for before. A busy worker waits nearly all the time, but for ever new ones.
func stalled(s Subscription, before []Subscription) bool {
	return slices.ContainsFunc(before, func(earlier Subscription) bool {
		return slices.ContainsFunc(earlier.Waits, func(wait string) bool { return slices.Contains(s.Waits, wait) })
	})
}

// risk says why a failover may lose rows of a subscription, if it may. failure
// is how the last try to change it ended.
func risk(situation Situation, s Subscription, failure error) string {
	setting := "its synchronous_commit is " + s.Commit
	switch {
	case !situation.Synchronous:
		return "replication is asynchronous; set synchronous_mode to quorum"
	case s.waitsForFlush() && failure != nil && !errors.Is(failure, errLocked):
		return "the standbys lag, and its new workers cannot be held back: " + failure.Error()
	case s.waitsForFlush():
		return ""
	case situation.OptedOut:
		return setting + ", and synchronous_subscriptions is off; turn either on"
	case !s.Reachable:
		return setting + ", and its database allows no connections; allow them, so that it can be changed"
	case failure != nil:
		return setting + ", and cannot be changed yet: " + failure.Error()
	}
	return setting + "; it is about to be changed"
}
