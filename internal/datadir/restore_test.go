package datadir

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/pgtest"
)

func TestARestoreThatFailsOrIsCutShortIsUndone(t *testing.T) {
	root, bin := t.TempDir(), pgbin.Dir(pgtest.BinDir(t))
	path, walDir := filepath.Join(root, "data"), filepath.Join(root, "wal")
	d, err := Open(path, bin, hclog.NewNullLogger())
	must(t, err)
	defer func() { d.Close() }()
	expect := func(want pgstate.Condition) pgstate.Data {
		t.Helper()
		data, err := d.Inspect(t.Context())
		if err != nil || data.Condition != want {
			t.Fatalf("got %+v, %v; want condition %d", data, err, want)
		}
		must(t, d.Adopt())
		return data
	}
	scribble := func() error { return os.WriteFile(d.inData("half"), nil, 0o600) }
	// crash ends the goroutine in the middle of a fill, and opens the directory again.
	crash := func(restore func(fill func() error) error, fill func() error) {
		t.Helper()
		died := make(chan error, 1)
		go func() { _ = restore(func() error { died <- fill(); runtime.Goexit(); return nil }) }()
		must(t, <-died)
		d.Close()
		d, err = Open(path, bin, d.log)
		must(t, err)
	}
	found := func(fill func() error) error { return d.Found(t.Context(), fill) }
	aside := func(fill func() error) error { return d.Restore(t.Context(), fill) }
	over := func(fill func() error) error { return d.RestoreOver(t.Context(), fill) }
	failure := errors.New("no backup")

	crash(found, scribble)
	expect(pgstate.Empty)
	if kept, _ := filepath.Glob(d.inState(failedName + "/*/half")); len(kept) != 1 {
		t.Error("the work of a bootstrap was destroyed")
	}
	must(t, found(func() error {
		_, err := bin.Output(t.Context(), "initdb", "-D", path, "--waldir", walDir, "--no-sync", "--wal-segsize=1")
		return err
	}))
	first := expect(pgstate.Intact)
	unchanged := func(after string) {
		t.Helper()
		if now := expect(pgstate.Intact); now.ID != first.ID || now.End != first.End || now.HasOld ||
			exists(d.inData("half")) || exists(filepath.Join(walDir, "half")) {
			t.Fatalf("after %s: got %+v, want %+v", after, now, first)
		}
	}

	wipeAndScribble := func() error {
		return errors.Join(os.RemoveAll(path), os.Mkdir(path, 0o700), scribble(), os.WriteFile(filepath.Join(walDir, "half"), nil, 0o600))
	}
	crash(aside, wipeAndScribble)
	unchanged("a crash")
	if err := aside(func() error { return errors.Join(wipeAndScribble(), failure) }); !errors.Is(err, failure) {
		t.Fatal(err)
	}
	unchanged("a failure")
	if err := over(func() error { return failure }); !errors.Is(err, failure) {
		t.Fatal(err)
	}
	unchanged("a failure that touched nothing")

	crash(over, scribble)
	expect(pgstate.Broken)
	crash(aside, scribble)
	expect(pgstate.Broken)
	must(t, over(func() error { return nil }))
	if expect(pgstate.Intact).ID == first.ID {
		t.Error("restored data kept its identity")
	}
	_ = over(func() error { return errors.Join(os.Remove(d.inData("half")), failure) })
	expect(pgstate.Broken)
}
