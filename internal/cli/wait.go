package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

const (
	shortestPause = 10 * time.Millisecond
	pollPause     = 200 * time.Millisecond
	// longWait bounds a wait that has no data to copy.
	longWait = 10 * time.Minute
)

// An obstacle is an error that more waiting may end.
type obstacle struct {
	reason string
	copied *cluster.Progress
}

func (o *obstacle) Error() string { return o.reason }

func notYet(format string, args ...any) error { return &obstacle{reason: fmt.Sprintf(format, args...)} }

// busyMember is the obstacle of a member that is not where it should be, in its own words.
func busyMember(name string, state cluster.State, agent *cluster.AgentStatus) error {
	if agent == nil {
		return notYet("%s: %s", name, state)
	}
	return &obstacle{reason: name + ": " + agent.Doing, copied: agent.Progress}
}

// awaitStatus is status for a check, to which a silent member is only an obstacle.
func (s *session) awaitStatus(ctx context.Context, name string) (*api.Status, error) {
	status, err := s.status(ctx, name)
	if err != nil {
		return nil, notYet("%s: %v", name, err)
	}
	return status, nil
}

// await repeats a check on fresh snapshots while it returns an *obstacle, and
// shows each. A limit of zero is none.
func (s *session) await(ctx context.Context, goal string, limit time.Duration, check func() error) (err error) {
	display := s.newDisplay()
	defer func() { display.end(goal, err) }()
	for began := time.Now(); ; {
		if err = s.refresh(ctx); err != nil {
			err = notYet("%v", err)
		} else {
			err = check()
		}
		o, waiting := errors.AsType[*obstacle](err)
		switch {
		case !waiting:
			return err
		case limit != 0 && time.Since(began) > limit:
			return fmt.Errorf("gave up after %v of waiting for %s: %s; see `pgbatonctl explain`", limit, goal, o.reason)
		}
		display.show(goal, o)
		// Most waits are short, so the first looks come quickly.
		if !clock.Sleep(ctx, min(max(shortestPause, time.Since(began)/4), pollPause)) {
			return ctx.Err()
		}
	}
}
