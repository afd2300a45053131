package datadir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOpenRefusesAndTouchesNothing(t *testing.T) {
	for name, want := range map[string]string{"notes.txt": "neither empty", "PG_VERSION": "PostgreSQL 9.6"} {
		path := t.TempDir()
		must(t, os.WriteFile(filepath.Join(path, name), []byte("9.6\n"), 0o600))
		_, err := Open(path, pgbin.Dir(pgtest.BinDir(t)), hclog.NewNullLogger())
		if err == nil || !strings.Contains(err.Error(), want) || exists(path+siblingSuffix) {
			t.Errorf("with %s: %v", name, err)
		}
	}
}

func TestLifeOfADirectory(t *testing.T) {
	path, bin := filepath.Join(t.TempDir(), "data"), pgbin.Dir(pgtest.BinDir(t))
	d, err := Open(path, bin, hclog.NewNullLogger())
	must(t, err)
	defer func() { d.Close() }()
	if _, err := Open(path, bin, d.log); err == nil || !strings.Contains(err.Error(), "another pgbaton") {
		t.Fatalf("second Open: %v", err)
	}
	reopen := func(want pgstate.Condition) pgstate.Data {
		t.Helper()
		d.Close()
		next, err := Open(path, bin, d.log)
		must(t, err)
		d = next
		data, err := d.Inspect(t.Context())
		if err != nil || data.Condition != want || exists(d.inState(stagingName)) {
			t.Fatalf("got %+v, %v; want condition %d and no staging", data, err, want)
		}
		return data
	}

	// A crash half way through installing is rolled forward.
	staging := d.inState(stagingName)
	_, err = bin.Output(t.Context(), "initdb", "-D", staging, "--no-sync", "--wal-segsize=1")
	must(t, err)
	var p plan
	must(t, p.moveAll(staging, path, ""))
	must(t, d.commit(p))
	p.Moves = p.Moves[:len(p.Moves)/2]
	must(t, p.carryOut())
	first := reopen(pgstate.Intact)
	if exists(d.inData(dataIDName)) {
		t.Error("looking at a directory wrote into it")
	}
	must(t, d.Adopt())
	if again := reopen(pgstate.Intact); again.ID != first.ID || d.Lost() || d.SegmentSize() != 1<<20 {
		t.Fatalf("first %+v, again %+v", first, again)
	}

	must(t, os.Remove(d.inData(dataIDName)))
	if !d.Lost() || reopen(pgstate.Intact).ID == first.ID {
		t.Error("data restored by hand kept its identity")
	}

	must(t, d.Rewrite(func(string) (bool, error) { return false, nil }))
	reopen(pgstate.Broken)
	must(t, os.RemoveAll(path))
	reopen(pgstate.Empty)

	must(t, os.WriteFile(d.inState(idName), []byte(`{"format":2}`), 0o600))
	d.Close()
	if _, err := Open(path, bin, d.log); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("a newer format: %v", err)
	}
}

func openWithData(t *testing.T) *Dir {
	t.Helper()
	d, err := Open(filepath.Join(t.TempDir(), "data"), pgbin.Dir(pgtest.BinDir(t)), hclog.NewNullLogger())
	must(t, err)
	t.Cleanup(d.Close)
	must(t, d.Create(t.Context(), func(dir string) error {
		_, err := d.bin.Output(t.Context(), "initdb", "-D", dir, "--no-sync", "--wal-segsize=1")
		return err
	}))
	return d
}

func TestDataIsNeverLeftHalfMoved(t *testing.T) {
	d := openWithData(t)
	condition := func() pgstate.Condition {
		t.Helper()
		data, err := d.Describe(t.Context())
		must(t, err)
		return data.Condition
	}

	// Like a mount point, a directory that is not writable cannot be renamed.
	must(t, os.Chmod(d.WALDir(), 0o500))
	err := d.Replace(t.Context(), nil, func(string, Links) error { return nil })
	must(t, os.Chmod(d.WALDir(), 0o700))
	if err == nil || !exists(d.inData("base")) || condition() != pgstate.Intact {
		t.Fatalf("replacing data that cannot be moved: %v", err)
	}

	// A plan that fails after all leaves data that must not start.
	late := d.inData("zz")
	must(t, os.Mkdir(late, 0o700))
	must(t, d.commit(plan{Moves: []move{{late, d.inState("zz")}}}))
	must(t, os.Chmod(late, 0o500))
	if d.resume() == nil || condition() != pgstate.Broken {
		t.Error("data with a move outstanding passes for whole")
	}
	must(t, os.Chmod(late, 0o700))
	if err := d.resume(); err != nil || condition() != pgstate.Intact {
		t.Errorf("after the move: %v", err)
	}

	// An interrupted rewind can leave the source's state directory behind.
	must(t, os.Mkdir(d.inData(innerName), 0o700))
	if state, err := sideDir(d.path); err != nil || state != d.state {
		t.Errorf("the state directory became %s (%v)", state, err)
	}
}
