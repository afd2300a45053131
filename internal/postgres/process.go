package postgres

import (
	"fmt"
	"os"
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

// HasChildren cheaply says whether a single-threaded process has a child. If
// the kernel does not tell, it says that there may be one.
func HasChildren(pid int) bool {
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	return err != nil || len(children) > 0
}
