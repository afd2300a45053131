package datadir

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgbin"
)

// The WAL of every new clone ends like this.
func TestASwitchAtTheEndOfWALIsFoundWithoutSearching(t *testing.T) {
	d := openWithData(t)
	before, err := d.Inspect(t.Context())
	must(t, err)
	server := d.bin.Command(t.Context(), "postgres", "--single", "-D", d.Path(), "postgres")
	server.Stdin = strings.NewReader("SELECT pg_switch_wal()\nCREATE TABLE t ()\nSELECT pg_switch_wal()\nCOPY (SELECT) TO PROGRAM 'kill -KILL $PPID'\n")
	if out, err := server.CombinedOutput(); err == nil {
		t.Fatalf("the server was not killed: %s", out)
	}

	counter := filepath.Join(t.TempDir(), "counter")
	must(t, os.WriteFile(counter, fmt.Appendf(nil, "#!/bin/sh\necho >>\"$0.runs\"\nexec '%s' \"$@\"\n", d.bin.Path("pg_waldump")), 0o700))
	d.bin = pgbin.For(config.PostgreSQL{BinDir: string(d.bin), BinNames: map[string]string{"pg_waldump": counter}})
	after, err := d.Inspect(t.Context())
	must(t, err)
	if g := d.Geometry(); after.End.LSN != g.segmentEnd(g.segmentEnd(before.End.LSN)) {
		t.Errorf("the WAL ended at %s, and after two switches at %s", before.End.LSN, after.End.LSN)
	}
	if runs, err := os.ReadFile(counter + ".runs"); err != nil || len(runs) > 2 {
		t.Errorf("pg_waldump ran %d times: %v", len(runs), err)
	}
}
