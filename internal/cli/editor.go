package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
)

// runEditor keeps the edited file if it could not be stored.
func (e *configEdit) runEditor(ctx context.Context, s *session, before string) error {
	file, err := os.CreateTemp("", "pgbaton-config-*.yaml")
	if err != nil {
		return err
	}
	path := file.Name()
	_, err = file.WriteString(before)
	if err = cmp.Or(err, file.Close()); err == nil {
		err = s.openInEditor(ctx, path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	e.replace = path
	changed, err := e.applyFlags(s)
	if err == nil {
		err = e.review(ctx, s, before, changed)
	}
	if err != nil {
		return fmt.Errorf("%w\nYour edit is kept in %s", err, path)
	}
	return os.Remove(path)
}

func (a *app) openInEditor(ctx context.Context, path string) error {
	// $EDITOR may have arguments, so it goes through the shell. The path stays an argument.
	name := cmp.Or(os.Getenv("EDITOR"), "vi")
	editor := exec.CommandContext(ctx, "/bin/sh", "-c", name+` "$1"`, "sh", path)
	editor.Stdout, editor.Stderr = a.Out, a.Err
	if _, isTerminal := terminalOf(a.In); isTerminal {
		editor.Stdin = a.In
	}
	if err := editor.Run(); err != nil {
		return fmt.Errorf("the editor %q failed, so nothing was changed: %w; set $EDITOR, or use --set", name, err)
	}
	return nil
}
