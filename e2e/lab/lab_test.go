package lab_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The other tests prove nothing if a fault does not bite.
func TestFaultsBiteAndCloseLeavesNothing(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	// No agent is started here, so none need be built.
	l, err := lab.New(ctx, lab.Options{Patroni: "true"})
	if errors.Is(err, lab.ErrNeedsRoot) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	must(t, err)
	a, b := l.Nodes[0], l.Nodes[1]
	reaches := func(from *lab.Host) bool {
		_, err := from.Run(ctx, "timeout", "2", "bash", "-c", ": </dev/tcp/"+a.IP+"/2379")
		return err == nil
	}

	must(t, a.TakeEtcdLead(ctx))
	must(t, a.Isolate(ctx))
	if reaches(b) || !reaches(l.Clients) {
		t.Error("an isolated host should be reached by clients alone")
	}
	must(t, a.Lose(ctx))
	must(t, a.Mend(ctx))
	must(t, a.AvoidEtcdLead(ctx))
	if !reaches(b) {
		t.Error("a mended host is still cut off")
	}

	must(t, a.Mount(ctx, l.DataDir, 8))
	must(t, a.Resize(ctx, l.DataDir, 1))
	if _, err := a.Run(ctx, "fallocate", "-l", "2M", l.DataDir+"/file"); err == nil {
		t.Error("2 MB fitted on a volume with 1 MB free")
	}
	if _, err := os.Stat(b.Path(l.DataDir)); err == nil {
		t.Error("b sees a's data directory")
	}

	must(t, a.StartAgent())
	must(t, b.Suspend(ctx))
	root := b.Path("/")
	must(t, l.Close())
	for _, path := range []string{l.Home, root} {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s outlived the lab", path)
		}
	}
}
