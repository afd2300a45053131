package configcheck

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgtest"
)

func TestHost(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = taken.Close() }()
	old := t.TempDir()
	if err := os.WriteFile(filepath.Join(old, "PG_VERSION"), []byte("9.6\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	free := fmt.Sprint("127.0.0.1:", pgtest.FreePort(t))
	base := []string{
		"NAME=a", "SCOPE=b", "ETCD3_HOST=127.0.0.1", "SUPERUSER_USERNAME=s", "REPLICATION_USERNAME=r",
		"RESTAPI_LISTEN=" + free, fmt.Sprint("POSTGRESQL_LISTEN=127.0.0.1:", pgtest.FreePort(t)),
		"POSTGRESQL_BIN_DIR=" + pgtest.BinDir(t), "POSTGRESQL_DATA_DIR=" + filepath.Join(t.TempDir(), "a", "b"),
	}
	for _, c := range []struct {
		change   string
		tryPorts bool
		want     string
	}{
		{"NAME=a", true, ""},
		{"RESTAPI_LISTEN=" + taken.Addr().String(), true, "restapi.listen: "},
		{"RESTAPI_LISTEN=" + taken.Addr().String(), false, ""},
		{"POSTGRESQL_LISTEN=" + free, true, "already in use"},
		{"POSTGRESQL_BIN_PG_REWIND=absent", false, "/absent; set it"},
		{"POSTGRESQL_DATA_DIR=" + old, false, "is of PostgreSQL 9.6"},
		{"POSTGRESQL_DATA_DIR=" + filepath.Dir(old), false, "neither empty nor a data directory"},
		{"LOG_DIR=" + filepath.Join(old, "PG_VERSION"), false, "is not a directory"},
	} {
		var environ []string
		for _, entry := range append(base, c.change) {
			environ = append(environ, "PATRONI_"+entry)
		}
		local, err := config.Load("", environ)
		if err != nil {
			t.Fatal(err)
		}
		got := strings.Join(Host(t.Context(), local, c.tryPorts).Problems, "\n")
		if !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", c.change, got, c.want)
		}
	}
}

func TestADirectoryIsEmptyIfTheAgentTakesItToBe(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"lost+found", ".snapshot", "pgsql_tmp.pgbaton", "photos"} {
		if err := os.Mkdir(filepath.Join(dir, name), 0o700); err != nil {
			t.Fatal(err)
		}
		var r Report
		if r.dataDir(dir, 18); (len(r.Problems) > 0) != (name == "photos") {
			t.Errorf("with %s: %q", name, r.Problems)
		}
	}
}
