package logging

import (
	"cmp"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/config"
)

// An entry is a line to write, or a request to hear when earlier ones are written.
type entry struct {
	line []byte
	// settings are those in force when the line was made.
	settings *config.Log
	flushed  chan struct{}
}

// A queue hands lines to the one goroutine that may block on them.
type queue struct {
	mu      sync.Mutex
	filled  sync.Cond
	entries []entry
	dropped int
}

func newQueue(stderr io.Writer) *queue {
	q := &queue{}
	q.filled.L = &q.mu
	go q.drain(&output{stderr: stderr})
	return q
}

func (q *queue) add(e entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if e.flushed == nil && len(q.entries) >= cmp.Or(e.settings.QueueSize, config.DefaultLogQueue) {
		q.dropped++
		return
	}
	q.entries = append(q.entries, e)
	q.filled.Signal()
}

// next waits for an entry, and counts the lines dropped since the last.
func (q *queue) next() (e entry, dropped int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.entries) == 0 {
		q.filled.Wait()
	}
	e, q.entries = q.entries[0], q.entries[1:]
	if e.flushed == nil {
		dropped, q.dropped = q.dropped, 0
	}
	return e, dropped
}

func (q *queue) drain(out *output) {
	for {
		e, dropped := q.next()
		if e.flushed != nil {
			close(e.flushed)
			continue
		}
		out.write(e.settings, e.line)
		if dropped > 0 {
			out.write(e.settings, warning(e.settings, "log lines were dropped because the log was not being read", "count", dropped))
		}
	}
}

func (q *queue) flush(timeout time.Duration) {
	flushed := make(chan struct{})
	q.add(entry{flushed: flushed})
	select {
	case <-flushed:
	case <-time.After(timeout):
	}
}

// warning makes a line about the log itself.
func warning(settings *config.Log, message string, args ...any) []byte {
	return record{time: time.Now(), level: hclog.Warn, message: message, args: args}.format(settings)
}
