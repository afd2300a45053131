package scripts

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	// LeastRunTime is how long a callback is safe from the next. Here one follows
	// another within milliseconds, and an on_stop must get to release its address.
	LeastRunTime = 3 * time.Second
	// mostWaiting keeps slow callbacks from falling ever further behind.
	mostWaiting = 3
)

var errSuperseded = errors.New("a newer callback is due")

// A Lane runs callbacks in order, one at a time. A new one kills the one that
// is running, once that has had its least run time.
type Lane struct {
	log          hclog.Logger
	leastRunTime time.Duration
	waiting      chan Script
	unfinished   sync.WaitGroup
}

// NewLane returns a Lane that starts nothing more once ctx has ended.
func NewLane(ctx context.Context, log hclog.Logger, leastRunTime time.Duration) *Lane {
	l := &Lane{log: log, leastRunTime: leastRunTime, waiting: make(chan Script, mostWaiting)}
	go l.work(ctx)
	return l
}

// Add never blocks. It and Wait are for one goroutine.
func (l *Lane) Add(script Script) {
	l.unfinished.Add(1)
	if len(l.waiting) == mostWaiting {
		select {
		case skipped := <-l.waiting:
			l.log.Warn("skipping a callback, because newer ones are waiting", "script", skipped.Name)
			l.unfinished.Done()
		default:
		}
	}
	l.waiting <- script
}

// Wait returns when all callbacks have ended, or after patience. No Add may follow.
func (l *Lane) Wait(patience time.Duration) {
	done := make(chan struct{})
	go func() {
		l.unfinished.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(patience):
		l.log.Warn("leaving a callback running")
	}
}

func (l *Lane) work(ctx context.Context) {
	endPrevious := func() {}
	for {
		select {
		case <-ctx.Done():
			return
		case script := <-l.waiting:
			endPrevious()
			endPrevious = l.start(script)
		}
	}
}

// start returns once the script has ended or has had its least run time.
func (l *Lane) start(script Script) (end func()) {
	ctx, kill := context.WithCancelCause(context.Background())
	done := make(chan struct{})
	l.log.Info("running a callback", "script", script.Name)
	go func() {
		defer l.unfinished.Done()
		defer close(done)
		if err := script.Run(ctx, l.log); err != nil {
			l.log.Warn(err.Error())
		}
	}()
	wait := func() {
		select {
		case <-done:
		case <-time.After(l.leastRunTime):
		}
	}
	wait()
	return func() {
		kill(errSuperseded)
		wait() // One that is stuck on a disk does not die.
	}
}
