package lab

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	labSource      = "**"
	postgresPrefix = "postgres["
)

// A Log is the output of several hosts, in order of arrival.
type Log struct {
	mu    sync.Mutex
	lines Lines
	// blocked holds, by host, a channel that closes when its output may flow again.
	blocked sync.Map
}

// Block stops reading a host's output, so that its pipe fills, until release is called.
func (l *Log) Block(h *Host) (release func()) {
	h.note("blocking the log")
	released := make(chan struct{})
	l.blocked.Store(h.Name, released)
	return sync.OnceFunc(func() { close(released) })
}

// A Line is one line of output.
type Line struct {
	At         time.Time
	Host, Text string
}

// Lines are part of a Log.
type Lines []Line

// Lines returns everything so far.
func (l *Log) Lines() Lines {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.lines)
}

func (l *Log) add(host, text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, Line{At: time.Now(), Host: host, Text: text})
}

// pipe returns a file that feeds the log until its last copy is closed, which
// may be long after the program that it was made for has gone.
func (l *Log) pipe(host string) (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	go func() {
		defer func() { _ = r.Close() }()
		for reader := bufio.NewReader(r); ; {
			if released, ok := l.blocked.Load(host); ok {
				<-released.(chan struct{})
			}
			text, err := reader.ReadString('\n')
			if text != "" {
				l.add(host, strings.TrimSuffix(text, "\n"))
			}
			if err != nil {
				return
			}
		}
	}()
	return w, nil
}

func (lines Lines) filter(keep func(Line) bool) Lines {
	var kept Lines
	for _, line := range lines {
		if keep(line) {
			kept = append(kept, line)
		}
	}
	return kept
}

// Since returns the lines that came after a moment.
func (lines Lines) Since(moment time.Time) Lines {
	return lines.filter(func(line Line) bool { return line.At.After(moment) })
}

// Of returns one host's lines.
func (lines Lines) Of(h *Host) Lines {
	return lines.filter(func(line Line) bool { return line.Host == h.Name })
}

// With returns the lines that contain text.
func (lines Lines) With(text string) Lines {
	return lines.filter(func(line Line) bool { return strings.Contains(line.Text, text) })
}

// Decisions leaves out PostgreSQL's lines.
func (lines Lines) Decisions() Lines {
	return lines.filter(func(line Line) bool {
		return !strings.HasPrefix(line.Text, postgresPrefix) && !strings.HasPrefix(line.Text, "\t")
	})
}

// Tail returns the last n lines.
func (lines Lines) Tail(n int) Lines { return lines[max(0, len(lines)-n):] }

func (lines Lines) String() string {
	var text strings.Builder
	for _, line := range lines {
		fmt.Fprintf(&text, "%s %-3s %s\n", line.At.Format("15:04:05.000"), line.Host, line.Text)
	}
	return text.String()
}
