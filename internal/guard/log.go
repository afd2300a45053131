package guard

import (
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
)

// A backgroundLog drops lines rather than wait for a blocked output.
type backgroundLog struct {
	to      hclog.Logger
	writing atomic.Int32
}

const maxWaitingLines = 64

func (l *backgroundLog) act(what string, err error) {
	if l.writing.Load() >= maxWaitingLines {
		return
	}
	l.writing.Add(1)
	go func() {
		defer l.writing.Add(-1)
		if err != nil {
			l.to.Error("could not "+what, "error", err)
			return
		}
		l.to.Warn(what)
	}()
}

// flush gives waiting lines a moment before the process exits.
func (l *backgroundLog) flush() {
	for began := time.Now(); l.writing.Load() > 0 && time.Since(began) < patrolEvery; {
		time.Sleep(time.Millisecond)
	}
}
