package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// loadExample loads the manual's example, after replacing old with replacement.
func loadExample(t *testing.T, old, replacement string, environ ...string) (*Local, error) {
	manual, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	example := strings.TrimPrefix(strings.Split(string(manual), "```")[1], "yaml\n")
	path := filepath.Join(t.TempDir(), "node.yml")
	if err := os.WriteFile(path, []byte(strings.ReplaceAll(example, old, replacement)), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path, environ)
}

func TestLayers(t *testing.T) {
	l, err := loadExample(t, "  pg_hba:", "  use_pg_rewind: 'no'\n  parameters: {work_mem: 8MB, max_connections: 7}\n  pg_hba:",
		"PATRONI_SUPERUSER_PASSWORD=0123")
	if err != nil {
		t.Fatal(err)
	}
	if got := string(l.Bootstrap.DCS); got != `{"failover_timeout":2,"synchronous_mode":"quorum"}` || len(l.Warnings) != 1 {
		t.Errorf("seed %s, warnings %q", got, l.Warnings)
	}
	d, err := ParseDynamic([]byte(`{"failover_timeout":0.1,"postgresql":{"parameters":{"work_mem":1,"jit":false,"max_connections":"200"}}}`))
	if err != nil {
		t.Fatal(err)
	}
	if s := l.Settings(d); s.Mode != cluster.SyncOff || s.UseRewind || s.FailoverTimeout != 500*time.Millisecond {
		t.Errorf("settings %+v", s)
	}
	if p := l.PostgreSQL(d); p.Parameters["work_mem"] != "8MB" || p.Parameters["jit"] != "off" || p.Rewind.Password != "0123" ||
		p.ClusterWide["max_connections"] != "200" || p.ConnURL != "postgres://10.0.0.1:5432/postgres" {
		t.Errorf("postgresql %+v", p)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for _, c := range [][3]string{
		{"scope:", "scpoe:", `node.yml:1: scpoe: unknown key; did you mean "scope"`},
		{"name: pg-1", "name: pg-1\ntags:\n\u00a0 nofailover: true", "node.yml:4: has a no-break space"},
		{"name: pg-1", "", "name is missing"},
		{"etcd3:", "consul:", "store is not supported"},
		{"  connect_address: 10.0.0.1:5432\n", "", "set postgresql.connect_address"},
		{":8008", ":80080", "restapi.listen: not a valid address"},
		{":8008", ":8008\n  certfile: a.pem", "restapi.certfile: open a.pem"},
		{"timeout: 2", "timeout: soon", "not a number of seconds"},
		{"name: pg-1", "name: &a [*a]", "levels of nesting"},
		{"name: pg-1", "#" + strings.Repeat("x", maxBytes), "larger than the limit"},
	} {
		if _, err := loadExample(t, c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("got %v, want %q", err, c[2])
		}
	}
}
