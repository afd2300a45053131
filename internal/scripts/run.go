// Package scripts runs the user's commands, and works out which callbacks a
// change of state calls for. It does not decide when any other hook runs.
package scripts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/pgbin"
)

// A Script is one run of a command.
type Script struct {
	// Name stands for it in the log and in errors. Its arguments may hold secrets.
	Name    string
	Command []string
	// Env is added to pgbin.Env.
	Env []string
	// Outlives lets it go on after this process has died.
	Outlives bool
	// OnLine, if set, hears each line of output, in another goroutine.
	OnLine func(string)
}

// outputPatience is for the last output, which has no end if the script left a daemon behind.
const outputPatience = 250 * time.Millisecond

// Run runs the script in a process group of its own, which is killed when ctx
// ends. Output goes only to the log, because errors are shown to anybody.
func (s Script) Run(ctx context.Context, log hclog.Logger) error {
	if _, err := exec.LookPath(s.Command[0]); err != nil {
		return fmt.Errorf("%s cannot be run: %w", s.Name, err)
	}
	words, attributes := s.Command, &syscall.SysProcAttr{Setpgid: true}
	if !s.Outlives {
		words, attributes.Pdeathsig = pgbin.Tether(words), syscall.SIGTERM
	}
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Env, cmd.SysProcAttr = append(pgbin.Env(), s.Env...), attributes
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }

	reader, writer, err := os.Pipe()
	if err != nil {
		return fmt.Errorf("%s cannot be run: %w", s.Name, err)
	}
	cmd.Stdout, cmd.Stderr = writer, writer
	if s.Outlives {
		// While it holds both ends, printing after our exit does not kill it.
		cmd.ExtraFiles = []*os.File{reader}
	}
	err = errors.Join(cmd.Start(), writer.Close())
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		relay(reader, log.With("script", s.Name), s.OnLine)
		_ = reader.Close()
	}()
	if err == nil {
		if err = cmd.Wait(); err != nil && !s.Outlives {
			_ = cmd.Cancel() // Its children must not go on with work that the caller will undo.
		}
	}
	select {
	case <-relayed:
	case <-time.After(outputPatience):
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%s was killed: %w", s.Name, context.Cause(ctx))
	}
	return fmt.Errorf("%s failed (%w); its output is in the agent's log", s.Name, err)
}
