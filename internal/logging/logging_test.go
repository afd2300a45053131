package logging

import (
	"bufio"
	"io"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/internal/config"
)

func TestBlockedPipeDropsLinesAndSaysSo(t *testing.T) {
	in, out := io.Pipe()
	q := newQueue(out)
	log := q.logger(config.Log{})
	for range 2 * queueLines {
		log.Info("line")
	}
	q.flush(0)
	lines := bufio.NewScanner(in)
	lines.Scan()
	if !lines.Scan() || !strings.Contains(lines.Text(), "dropped") {
		t.Errorf("the second line is %q", lines.Text())
	}
}
