package scripts

import (
	"bufio"
	"io"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Of a script's output the log gets the first lines, then one a second, then the last.
const (
	firstLines  = 100
	lastLines   = 20
	longestLine = 1024
)

// relay reads output to its end.
func relay(output io.Reader, log hclog.Logger, onLine func(string)) {
	var (
		lines, held int
		last        []string
		loggedAt    time.Time
	)
	flush := func(most int) {
		last = last[max(0, len(last)-most):]
		if held > len(last) {
			log.Info("output left out", "lines", held-len(last))
		}
		for _, line := range last {
			log.Info("output", "line", line)
		}
		held, last, loggedAt = 0, nil, time.Now()
	}
	reader := bufio.NewReaderSize(output, longestLine)
	for {
		start, more, err := reader.ReadLine()
		line := strings.TrimSpace(string(start))
		for more {
			_, more, _ = reader.ReadLine() // An error comes again at the next line.
		}
		if err != nil {
			flush(lastLines)
			return
		}
		if line == "" {
			continue
		}
		if onLine != nil {
			onLine(line)
		}
		lines, held, last = lines+1, held+1, append(last[max(0, len(last)-lastLines):], line)
		if lines <= firstLines || time.Since(loggedAt) > time.Second {
			flush(1)
		}
	}
}
