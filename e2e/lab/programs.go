package lab

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync"
)

const module = "github.com/pgbaton/pgbaton"

// programsScratch keeps its lifeline from the garbage collector.
var programsScratch *scratch

// buildPrograms returns a directory with pgbaton's programs, built from the
// module that holds the working directory.
var buildPrograms = sync.OnceValues(func() (dir string, err error) {
	if programsScratch, err = newScratch("pgbaton-bin-"); err != nil {
		return "", err
	}
	dir = programsScratch.dir
	return dir, build(exec.Command("go", "build", "-buildvcs=false", "-o", dir, module+"/cmd/..."))
})

// UseReleaseBuild has all later labs run what `make build` makes. The usual
// build shares its compiled packages with the tests, and so is ready sooner.
func UseReleaseBuild(ctx context.Context) error {
	dir, err := buildPrograms()
	if err != nil {
		return err
	}
	checkout, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return fmt.Errorf("finding the checkout: %w", err)
	}
	return build(exec.CommandContext(ctx, "make", "-C", strings.TrimSpace(string(checkout)), "build", "BIN="+dir))
}

func build(command *exec.Cmd) error {
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("building pgbaton: %w\n%s", err, out)
	}
	return nil
}
