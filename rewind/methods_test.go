package rewind

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

func shellMethod(name, script string) config.Method {
	return config.Method{Name: name, Command: []string{"sh", "-ec", script, name}}
}

func TestMethodsAreTriedInOrderAndTheirResultIsChecked(t *testing.T) {
	t.Parallel()
	leader := newPrimary(t, false)
	s := leader.newStandby()
	s.stop("fast")
	before, _ := s.expect(Follow, leader.source())
	s.cfg.Scope, s.cfg.Replication.Password = "test", "a:b"
	backup := filepath.Join(t.TempDir(), "backup")
	idle, foreign := shellMethod("idle", "true"), shellMethod("foreign", s.bin.Path("initdb")+` --no-sync --wal-segsize=1 -D "${3#*=}"`)
	// Data that nobody has given up is not restored over, whatever the method would like.
	foreign.KeepData = true
	s.cfg.Methods = []config.Method{shellMethod("broken", `touch "${3#*=}/half"; false`), idle, foreign}
	err := s.Clone(t.Context(), Order{From: leader.upstream()})
	for _, want := range []string{"method broken failed", "method idle: it reported success", "method foreign: it restored database system"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want %q", err, want)
		}
	}
	saved, _ := os.ReadDir(filepath.Join(s.dir.StateDir(), savedName))
	if after, _ := s.expect(Follow, leader.source()); after.ID != before.ID || after.HasOld || len(saved) > 0 {
		t.Fatalf("failed methods left %+v and %d sets of saved WAL", after, len(saved))
	}

	measured := filepath.Join(t.TempDir(), "measured")
	s.progress = func(progress cluster.Progress) {
		if progress.Done > 1<<20 && progress.Total >= progress.Done {
			_ = os.WriteFile(measured, nil, 0o600) // The method fails without it.
		}
	}
	copying := shellMethod("copy", `[ "$1 $2" = "--scope=test --role=replica" ]; grep -qF 'postgres:a\:b' "$PGPASSFILE"; `+
		s.bin.Path("pg_basebackup")+` -N -c fast -D "${3#*=}" -d "${4#*=}"; cp -a "${3#*=}" `+backup+
		`; timeout 60 sh -c 'until [ -e `+measured+` ]; do sleep 0.1; done'`)
	s.cfg.Remote.Methods = []config.Method{idle, copying}
	remote := leader.upstream()
	remote.Remote = true
	must(t, s.Clone(t.Context(), Order{From: remote}))
	if after, _ := s.expect(Follow, leader.source()); after.ID == before.ID || !after.HasOld || !after.Standby {
		t.Fatalf("the copy is %+v", after)
	}

	alone := shellMethod("alone", `[ "$4" = --connstring= ]; cp -a `+backup+`/. "${3#*=}"`)
	alone.NoLeader = true
	s.cfg.Methods = []config.Method{shellMethod("needy", "touch "+backup+"/ran"), alone}
	must(t, s.Clone(t.Context(), Order{From: pgstate.Upstream{}, SystemID: before.SystemID}))
	if present(filepath.Join(backup, "ran")) {
		t.Error("a method that needs a leader ran with none")
	}
	s.follow(leader)
}

func TestAStandbyServesAsTheSource(t *testing.T) {
	t.Parallel()
	old := newPrimary(t, false)
	leader := old.newStandby()
	relay := old.newStandby()
	relay.stop("fast")
	diverge(old, leader)
	relay.follow(leader)
	source, err := old.Identify(t.Context(), relay.upstream())
	must(t, err)
	source.Checkpointed, old.cfg.Superuser.Username = true, "postgres"
	_, verdict := old.expect(Rewind, source)
	must(t, old.Rewind(t.Context(), relay.upstream(), source, verdict.Fork))
	old.follow(leader)

	// An operator's order makes room even at the cost of data that has not diverged.
	old.stop("fast")
	old.fillDisk()
	must(t, old.Clone(t.Context(), Order{From: relay.upstream(), ByOperator: true}))
	old.follow(leader)
}
