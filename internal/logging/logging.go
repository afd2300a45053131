// Package logging makes loggers that never block their caller: a stuck log
// pipe or disk must not delay a failover.
package logging

import (
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/config"
)

const flushTimeout = time.Second

var process = sync.OnceValue(func() *sink { return newSink(os.Stderr) })

// New returns the process's logger, which writes through a bounded queue.
func New(settings config.Log) hclog.Logger {
	Reconfigure(settings)
	return process().logger
}

// Reconfigure applies new settings to the logger that New returned, and opens its file afresh.
func Reconfigure(settings config.Log) { process().configure(settings) }

// Flush waits for queued lines to be written, but not for long.
func Flush() { process().queue.flush(flushTimeout) }

// A sink picks and formats the lines of a logger and of all that derive from it.
type sink struct {
	logger   hclog.InterceptLogger
	settings atomic.Pointer[config.Log]
	queue    *queue
}

func newSink(stderr io.Writer) *sink {
	s := &sink{queue: newQueue(stderr)}
	s.logger = hclog.NewInterceptLogger(&hclog.LoggerOptions{
		Output: io.Discard, Exclude: func(hclog.Level, string, ...any) bool { return true },
	})
	s.configure(config.Log{})
	s.logger.RegisterSink(s)
	return s
}

func (s *sink) configure(settings config.Log) {
	lowest := parseLevel(settings.Level)
	for _, level := range settings.Loggers {
		lowest = min(lowest, parseLevel(level))
	}
	s.settings.Store(&settings)
	s.logger.SetLevel(lowest)
}

// Accept implements hclog.SinkAdapter.
func (s *sink) Accept(name string, level hclog.Level, message string, args ...any) {
	if level < s.logger.GetLevel() {
		return
	}
	settings := s.settings.Load()
	r := record{time: time.Now(), level: level, name: name, message: message, args: args, caller: caller()}
	if level >= threshold(settings, r.module()) {
		s.queue.add(entry{line: r.format(settings), settings: settings})
	}
}

func parseLevel(name string) hclog.Level {
	if level := hclog.LevelFromString(name); level != hclog.NoLevel {
		return level
	}
	return hclog.Info
}
