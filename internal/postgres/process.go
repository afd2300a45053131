package postgres

import (
	"syscall"

	"github.com/pgbaton/pgbaton/internal/procs"
)

// Signal signals one of the server's processes, if it is still there. The
// caller watches for the effect.
func Signal(pid int, signal syscall.Signal) {
	if process, err := procs.Open(pid); err == nil && process != nil {
		_ = process.Signal(signal)
		process.Close()
	}
}
