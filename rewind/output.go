package rewind

import (
	"bytes"
	"fmt"
	"os/exec"
	"strconv"
	"strings"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/lazy"
)

// keptLines is how much of a program's output an error quotes.
const keptLines = 8

var progressLine = lazy.Regexp(`^ *(\d+)/(\d+) kB \(`)

// An output takes what a program prints, line by line.
type output struct {
	onProgress func(cluster.Progress)
	onLine     func(string)
	partial    []byte
	lastLines  []string
}

func (o *output) run(cmd *exec.Cmd) error {
	cmd.Stdout, cmd.Stderr = o, o
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%w: %s", err, o)
	}
	return nil
}

func (o *output) Write(chunk []byte) (int, error) {
	o.partial = append(o.partial, chunk...)
	for {
		end := bytes.IndexAny(o.partial, "\r\n")
		if end < 0 {
			return len(chunk), nil
		}
		o.take(string(o.partial[:end]))
		o.partial = o.partial[end+1:]
	}
}

func (o *output) take(line string) {
	if match := progressLine().FindStringSubmatch(line); match != nil && o.onProgress != nil {
		done, _ := strconv.ParseUint(match[1], 10, 54)
		total, _ := strconv.ParseUint(match[2], 10, 54)
		o.onProgress(cluster.Progress{Done: done << 10, Total: total << 10})
		return
	}
	if o.onLine != nil {
		o.onLine(line)
	}
	if line = strings.TrimSpace(line); line != "" {
		o.lastLines = append(o.lastLines[max(0, len(o.lastLines)+1-keptLines):], line)
	}
}

func (o *output) String() string { return strings.Join(o.lastLines, "; ") + string(o.partial) }

func outOfSpace(output string) bool {
	return strings.Contains(output, "No space left on device") || strings.Contains(output, "quota exceeded")
}
