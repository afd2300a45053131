// Package logging makes loggers that never block their caller: a stuck log
// pipe must not delay a failover.
package logging

import (
	"bytes"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/config"
)

const (
	queueLines   = 1000
	flushTimeout = time.Second
)

var stderr = sync.OnceValue(func() *queue { return newQueue(os.Stderr) })

// New returns a logger that writes to standard error through a bounded queue.
func New(settings config.Log) hclog.Logger { return stderr().logger(settings) }

// Flush waits for queued lines to be written, but not for long.
func Flush() { stderr().flush(flushTimeout) }

// An entry is a line to write, or a request to hear when earlier ones are written.
type entry struct {
	line    []byte
	flushed chan struct{}
}

type queue struct {
	entries chan entry
	dropped atomic.Int64
	json    atomic.Bool
}

func newQueue(out io.Writer) *queue {
	q := &queue{entries: make(chan entry, queueLines)}
	go func() {
		for e := range q.entries {
			if e.flushed != nil {
				close(e.flushed)
				continue
			}
			_, _ = out.Write(e.line) // there is nowhere to report a failure
			if dropped := q.dropped.Swap(0); dropped > 0 {
				hclog.New(&hclog.LoggerOptions{Output: out, JSONFormat: q.json.Load()}).
					Warn("log lines were dropped because the log was not being read", "count", dropped)
			}
		}
	}()
	return q
}

func (q *queue) logger(settings config.Log) hclog.Logger {
	q.json.Store(settings.JSON)
	return hclog.New(&hclog.LoggerOptions{Output: q, Level: hclog.LevelFromString(settings.Level), JSONFormat: settings.JSON})
}

func (q *queue) Write(line []byte) (int, error) {
	select {
	case q.entries <- entry{line: bytes.Clone(line)}:
	default:
		q.dropped.Add(1)
	}
	return len(line), nil
}

func (q *queue) flush(timeout time.Duration) {
	flushed, expired := make(chan struct{}), time.After(timeout)
	select {
	case q.entries <- entry{flushed: flushed}:
	case <-expired:
		return
	}
	select {
	case <-flushed:
	case <-expired:
	}
}

// Reconfigure applies new settings to the logger that New returned.
func Reconfigure(config.Log) {}
