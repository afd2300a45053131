package guard

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/procs"
)

// untold is the deadline of an agent that has yet to set one.
const untold mono.Instant = -1

// A cell holds the deadline in memory that the agent and the guard share. Unlike
// a queue it cannot fill up, and a guard that thaws sees only the latest value.
type cell struct{ memory []byte }

const cellSize = 8

func newCell() (*cell, *os.File, error) {
	fd, err := unix.MemfdCreate("pgbaton-deadline", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, nil, fmt.Errorf("create the shared deadline: %w", err)
	}
	file := os.NewFile(uintptr(fd), "deadline")
	var c *cell
	if err = file.Truncate(cellSize); err == nil {
		c, err = mapCell(fd)
	}
	if err != nil {
		_ = file.Close()
		return nil, nil, err
	}
	c.store(untold)
	return c, file, nil
}

func mapCell(fd int) (*cell, error) {
	memory, err := unix.Mmap(fd, 0, cellSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map the shared deadline: %w", err)
	}
	c := &cell{memory}
	runtime.AddCleanup(c, func(memory []byte) { _ = unix.Munmap(memory) }, memory)
	return c, nil
}

func (c *cell) word() *atomic.Int64 { return (*atomic.Int64)(unsafe.Pointer(&c.memory[0])) }

func (c *cell) load() mono.Instant {
	defer runtime.KeepAlive(c)
	return mono.Instant(c.word().Load())
}

func (c *cell) store(t mono.Instant) {
	defer runtime.KeepAlive(c)
	c.word().Store(int64(t))
}

// patrolEvery is how often an enforcer looks unprompted: for a deadline whose
// announcement was lost, or a server started after the deadline.
const patrolEvery = 100 * time.Millisecond

// An enforcer holds a server to the deadline. The guard runs one, and the
// agent runs another just behind it, in case the guard is frozen or dead.
type enforcer struct {
	dataDir    string
	grace, lag time.Duration
	log        *backgroundLog
	deadline   func() mono.Instant
	wake       chan struct{}

	last        mono.Instant // the deadline at the previous step
	suspendedAt mono.Instant // zero unless this enforcer holds a server suspended
}

func (e *enforcer) poke() {
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

func (e *enforcer) run(ctx context.Context) {
	e.last = untold
	for {
		select {
		case <-time.After(min(e.step(ctx), patrolEvery)):
		case <-e.wake:
		case <-ctx.Done():
			return
		}
	}
}

// step acts on the present deadline, and returns how soon to look again.
func (e *enforcer) step(ctx context.Context) time.Duration {
	deadline := e.deadline()
	if deadline == untold {
		return patrolEvery
	}
	if clock.Until(deadline.Add(e.lag)) <= 0 {
		e.last = deadline
		return e.restrain(ctx)
	}
	// Only after a lapse, or on taking over, can an enforcer have left a suspension.
	if clock.Until(e.last) > 0 || clock.Until(deadline) > 0 && e.release() {
		e.last = deadline
	}
	return clock.Until(deadline.Add(e.lag))
}

func (e *enforcer) restrain(ctx context.Context) time.Duration {
	census, err := procs.Count(e.dataDir)
	if err == nil && census.Total == 0 {
		e.suspendedAt = 0
		return patrolEvery
	}
	first := e.suspendedAt == 0
	if first || census.Running > 0 {
		err := procs.Suspend(e.dataDir)
		if first {
			e.suspendedAt = clock.Now()
		}
		if first && (census.Running > 0 || err != nil) {
			e.log.act("suspend PostgreSQL: its deadline has passed", err)
		}
	}
	if left := clock.Until(e.suspendedAt.Add(e.grace + e.lag)); left > 0 {
		return left
	}
	if clock.Until(e.deadline()) > 0 {
		return 0
	}
	ctx, cancel := context.WithTimeout(ctx, killPatience)
	defer cancel()
	e.log.act(fmt.Sprintf("kill PostgreSQL: no new deadline came within %s", e.grace), procs.Kill(ctx, e.dataDir))
	e.suspendedAt = 0
	return patrolEvery
}

// release resumes a server that an enforcer suspended, and reports whether that is settled.
func (e *enforcer) release() bool {
	census, err := procs.Count(e.dataDir)
	if err != nil {
		return false
	}
	if census.Suspended > 0 || e.suspendedAt != 0 && census.Running < census.Total {
		e.log.act("resume PostgreSQL: it has a new deadline", procs.Resume(e.dataDir))
	}
	e.suspendedAt = 0
	return true
}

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
