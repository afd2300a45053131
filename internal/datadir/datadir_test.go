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
	if exists(d.inData(idName)) {
		t.Error("looking at a directory wrote into it")
	}
	must(t, d.Adopt())
	if again := reopen(pgstate.Intact); again.ID != first.ID || d.Lost() || d.SegmentSize() != 1<<20 {
		t.Fatalf("first %+v, again %+v", first, again)
	}

	must(t, os.Remove(d.inData(idName)))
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
