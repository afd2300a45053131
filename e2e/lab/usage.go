package lab

import (
	"context"
	"errors"
	"fmt"

	"github.com/prometheus/procfs"
)

// Usage is what an agent holds. Memory is resident bytes.
type Usage struct {
	Memory, Threads, Goroutines, Descriptors int
}

// AgentUsage measures the host's running agent.
func (h *Host) AgentUsage(ctx context.Context) (Usage, error) {
	if !h.Agent.Running() {
		return Usage{}, fmt.Errorf("the agent on %s: %w", h, ErrNoProcess)
	}
	proc, err := procfs.NewProc(h.Agent.cmd.Process.Pid)
	if err != nil {
		return Usage{}, err
	}
	stat, statErr := proc.Stat()
	descriptors, descriptorsErr := proc.FileDescriptorsLen()
	status, statusErr := h.Status(ctx)
	usage := Usage{Memory: stat.ResidentMemory(), Threads: stat.NumThreads, Goroutines: status.Goroutines, Descriptors: descriptors}
	return usage, errors.Join(statErr, descriptorsErr, statusErr)
}
