package postgres_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
)

func TestVotersChangeWhileATrialHangs(t *testing.T) {
	t.Parallel()
	a := postgrestest.Primary(t)
	dir := t.TempDir()
	gate := filepath.Join(dir, "gate")
	script := fmt.Sprintf("#!/bin/sh\nwhile [ -e %q ]; do sleep 0.05; done\nexec %q \"$@\"\n", gate, filepath.Join(a.Config.BinDir, "postgres"))
	a.Must(os.WriteFile(gate, nil, 0o600))
	a.Must(os.WriteFile(filepath.Join(dir, "postgres"), []byte(script), 0o700))
	a.Config.BinDir = dir
	reconfigure(a, pgstate.Setup{})

	a.Config.Parameters = maps.Clone(a.Config.Parameters)
	a.Config.Parameters["work_mem"] = "9MB"
	reconfigure(a, pgstate.Setup{StandbyList: "b"})
	wantSQL(t, a, `SELECT current_setting('synchronous_standby_names') || current_setting('work_mem')`, "b4MB")
	a.Must(os.Remove(gate))
	a.Await("the new parameter", func(pgstate.Observation) bool { return a.SQL(`SHOW work_mem`) == "9MB" })
	wantSQL(t, a, `SHOW synchronous_standby_names`, "b")
}

func TestUsersStandbyListIsKept(t *testing.T) {
	t.Parallel()
	a := postgrestest.Primary(t)
	for _, list := range []string{"mine", "ANY (("} {
		a.Config.Parameters["synchronous_standby_names"] = list
		reconfigure(a, pgstate.Setup{})
		wantSQL(t, a, `SHOW synchronous_standby_names`, "mine")
	}
	a.SQL(`ALTER SYSTEM SET synchronous_standby_names = ''`)
	a.Must(a.Reload(a.Ctx))
	a.Await("the drift", func(o pgstate.Observation) bool { return o.StandbyList != "" })
	reconfigure(a, pgstate.Setup{})
	wantSQL(t, a, `SHOW synchronous_standby_names`, "mine")
}

func TestSettingsThatMustNotBeLeftOut(t *testing.T) {
	t.Parallel()
	a := postgrestest.Primary(t)
	dir := t.TempDir()
	library := a.SQL(`SELECT setting || '/auto_explain.so' FROM pg_config WHERE name = 'PKGLIBDIR'`)
	a.Must(os.Symlink(library, filepath.Join(dir, "mine.so")))
	a.SQL(`ALTER SYSTEM SET max_connections = 120`)
	changed := a.Config
	changed.ClusterWide, changed.Parameters = nil, maps.Clone(a.Config.Parameters)
	maps.Copy(changed.Parameters, map[string]string{
		"dynamic_library_path": dir + ":$libdir", "session_preload_libraries": "mine", "superuser_reserved_connections": "110",
	})
	a.Must(a.CheckChange(a.Ctx, changed))

	a.Config.Parameters["hba_file"] = "/no/such/file"
	reconfigure(a, pgstate.Setup{})
	wantSQL(t, a, `SELECT setting FROM pg_file_settings WHERE name = 'hba_file'`, "/no/such/file")
	wantError(t, a.CheckConfig(a.Ctx), "/no/such/file")
}
