package e2e

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// debianLayout is a script that keeps a server's configuration as pg_createcluster does.
const debianLayout = `set -e
data=$1 etc=$2
mkdir -p "$etc/conf.d"
rm -f "$data"/postgresql.conf "$data"/pg_hba.conf "$data"/pg_ident.conf
printf '%s\n' 'local all all peer' 'host all all all scram-sha-256' 'host replication all all scram-sha-256' >"$etc/pg_hba.conf"
touch "$etc/pg_ident.conf"
echo "work_mem = $3" >"$etc/conf.d/tuning.conf"
cat >"$etc/postgresql.conf" <<END
data_directory = '$data'
hba_file = '$etc/pg_hba.conf'
ident_file = '$etc/pg_ident.conf'
external_pid_file = '$HOME/main.pid'
unix_socket_directories = '$HOME'
listen_addresses = '0.0.0.0'
cluster_name = 'main'
max_connections = 120
wal_log_hints = on
include_dir = 'conf.d'
END`

func TestUnmanagedServersAreTakenOver(t *testing.T) {
	s := stage(t, lab.Options{})
	primary, standby, empty := s.Nodes[0], s.Nodes[1], s.Nodes[2]
	etc, program := filepath.Join(s.Home, "etc"), func(name string) string { return filepath.Join(s.BinDir, name) }
	start := func(node *lab.Host, workMem string) {
		s.run(node, "sh", "-c", debianLayout, "sh", s.DataDir, etc, workMem)
		s.run(node, program("pg_ctl"), "start", "-D", s.DataDir, "-l", filepath.Join(s.Home, "log"), "-o", "-c config_file="+etc+"/postgresql.conf")
	}
	s.run(primary, "sh", "-c", `echo "$PGPASSWORD" | "$0" -N -D "$1" --wal-segsize=1 --pwfile=/dev/stdin`, program("initdb"), s.DataDir)
	start(primary, "7MB")
	s.run(standby, program("pg_basebackup"), "-h", primary.IP, "-D", s.DataDir, "-N", "-R", "-c", "fast")
	start(standby, "8MB")
	started := []string{s.startedAt(primary), s.startedAt(standby)}
	for _, node := range s.Nodes {
		s.configure(node, lab.Settings{
			"postgresql.config_dir": etc, "postgresql.pg_hba": nil,
			"postgresql.authentication.rewind": map[string]string{"username": "rewinder", "password": "rewind-5t1c"},
		})
	}

	began := time.Now()
	s.launchLedBy(primary)
	s.same("the starts", fmt.Sprint([]string{s.startedAt(primary), s.startedAt(standby)}), fmt.Sprint(started))
	s.none("clone", s.decisions(standby, began).With("cloning"))
	for node, want := range map[*lab.Host]string{primary: "7MB", standby: "8MB", empty: "7MB"} {
		s.same("work_mem on "+node.Name, s.sql(node, "SHOW work_mem"), want)
	}
	s.pendingBecomes(primary, "cluster_name:main>lab", "max_connections:120>100")
	s.pendingBecomes(empty, "max_connections:120>100")
	s.becomes(primary, "SELECT count(*) FROM pg_stat_replication WHERE usename = '"+lab.Replicator+"'", "2")

	// The new rewind role brings the old primary back.
	began = time.Now()
	s.must(primary.CrashDiverged(s.ctx))
	s.successorOf(primary)
	s.must(primary.Mend(s.ctx))
	s.end()
	s.noCloneSince(began)
	s.same("work_mem", s.sql(primary, "SHOW work_mem"), "7MB")
	s.neverLogged("rewind-5t1c")
}

func TestSettingsOfAStoppedServerAreKept(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 1})
	node := s.Nodes[0]
	s.run(node, "sh", "-c", `echo "$PGPASSWORD" | "$0" -N -D "$1" --wal-segsize=1 --pwfile=/dev/stdin && echo "work_mem = 7MB" >>"$1/postgresql.conf"`,
		filepath.Join(s.BinDir, "initdb"), s.DataDir)
	s.launch()
	s.becomes(node, "SELECT rolreplication FROM pg_roles WHERE rolname = '"+lab.Replicator+"'", "t")
	s.same("work_mem", s.sql(node, "SHOW work_mem"), "7MB")
	s.pendingBecomes(node)
	s.none("new cluster", s.decisions(node, time.Time{}).With("creating a new cluster"))
	s.end()
}
