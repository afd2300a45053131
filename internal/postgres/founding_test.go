package postgres_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
)

func TestBootstrapFromABackupToARestorePoint(t *testing.T) {
	t.Parallel()
	source, backup := postgrestest.Primary(t), filepath.Join(t.TempDir(), "backup")
	source.SQL("CREATE TABLE public.t AS SELECT 1 AS n")
	copied := source.Standby(t, "b")
	copied.Must(copied.Stop(copied.Ctx, 0))
	copied.Must(os.Rename(copied.Config.DataDir, backup))
	for _, statement := range []string{"UPDATE public.t SET n = 2", "SELECT pg_create_restore_point('it''s good')", "UPDATE public.t SET n = 3", "SELECT pg_switch_wal()"} {
		source.SQL(statement)
	}

	n := postgrestest.Empty(t)
	n.Config.Superuser.Password, n.Config.Replication.Password = "a new 'one'", "another"
	n.SetConfig(n.Config)
	bootstrap := func(targetSetting, target, after string) error {
		return n.Bootstrap(n.Ctx, &config.Bootstrap{
			Method: config.Method{
				Name: "copy", Command: []string{"sh", "-ec", `[ "$1" = --scope=test ]; cp -a "$0/." "${2#--datadir=}"`, backup},
				Recovery: map[string]string{"restore_command": fmt.Sprintf("cp %s/pg_wal/%%f %%p", source.Config.DataDir), targetSetting: target},
			},
			After: []string{"sh", "-c", after, filepath.Join(n.Config.BinDir, "psql")},
		})
	}
	for i, try := range [][4]string{
		{"recovery_target_label", "it's good", "true", "no recovery setting"},
		{"recovery_target_name", "never made", "true", "recovery did not finish"},
		{"recovery_target_name", "it's good", "false", "post_bootstrap failed"},
	} {
		if err := bootstrap(try[0], try[1], try[2]); err == nil || !strings.Contains(err.Error(), try[3]) {
			t.Fatalf("got %v, want %q", err, try[3])
		}
		data, err := n.Dir().Describe(n.Ctx)
		kept, _ := filepath.Glob(filepath.Join(n.Dir().StateDir(), "failed/*/PG_VERSION"))
		if err != nil || data.Condition != pgstate.Empty || len(kept) != i+1 {
			t.Fatalf("a failure left %+v, %v, and kept %q", data, err, kept)
		}
	}

	n.Must(bootstrap("recovery_target_name", "it's good", `! PGPASSFILE=/none "$0" -w "$1 host=127.0.0.1" -c '' && "$0" "$1 host=127.0.0.1" -c 'UPDATE public.t SET n = n * 10'`))
	if data, err := n.Dir().Inspect(n.Ctx); err != nil || !data.Clean || data.Standby || data.End.Timeline != 2 {
		t.Fatalf("it left %+v, %v", data, err)
	}
	n.Must(n.Start(n.Ctx, pgstate.Setup{}, true))
	n.AwaitState(pgstate.Primary)
	if got := n.SQL("TABLE public.t"); got != "20" {
		t.Errorf("the row holds %s", got)
	}
}
