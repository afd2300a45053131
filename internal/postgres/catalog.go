package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/lazy"
	"github.com/pgbaton/pgbaton/internal/pgbin"
)

var parameterName = lazy.Regexp(`^[a-z_][a-z0-9_]*(\.[a-z_][a-z0-9_]*)?$`)

// A catalog remembers which parameters the installed PostgreSQL knows.
type catalog struct {
	mu    sync.Mutex
	bin   pgbin.Dir
	known map[string]bool
}

// nearest returns the known parameter that is spelt most like name.
func (c *catalog) nearest(name string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	const longest = 64
	return config.NearestName(name[:min(len(name), longest)],
		slices.DeleteFunc(slices.Sorted(maps.Keys(c.known)), func(name string) bool { return !c.known[name] }))
}

func (c *catalog) knows(ctx context.Context, bin pgbin.Dir, dataDir, name string) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil || c.bin != bin {
		out, err := bin.Command(ctx, "postgres", "--describe-config").Output()
		if err != nil {
			return false, fmt.Errorf("list PostgreSQL's parameters: %w", err)
		}
		c.bin, c.known = bin, map[string]bool{}
		for line := range strings.Lines(string(out)) {
			listed, _, _ := strings.Cut(line, "\t")
			c.known[strings.ToLower(listed)] = true
		}
	}
	if known, asked := c.known[name]; asked {
		return known, nil
	}
	// The list leaves out developer options.
	err := bin.Command(ctx, "postgres", "-C", name, "-D", dataDir, "--config-file="+os.DevNull).Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || !exit.Exited()) {
		return false, fmt.Errorf("ask PostgreSQL about parameter %s: %w", name, err)
	}
	c.known[name] = err == nil
	return err == nil, nil
}
