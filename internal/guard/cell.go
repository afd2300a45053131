package guard

import (
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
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
	c.swap(untold)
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

func (c *cell) swap(t mono.Instant) (old mono.Instant) {
	defer runtime.KeepAlive(c)
	return mono.Instant(c.word().Swap(int64(t)))
}
