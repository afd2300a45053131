package configgen

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/pgbaton/pgbaton/internal/config"
)

func TestAServersSettingsSurviveTheFile(t *testing.T) {
	const awkward = "a: 'b' \"c\" \\ #d\t{{e}} é\n"
	m, _ := fromSettings([]setting{
		{"listen_addresses", "localhost, 10.0.0.7,::1", true}, {"port", "5433", true}, {"cluster_name", "17/main", true},
		{"data_directory", "/data", true}, {"config_file", "/etc/pg/own.conf", false},
		{"max_connections", "300", false}, {"work_mem", "4MB", false}, {"log_line_prefix", awkward, true},
		{"archive_command", "PGPASSWORD=hunter2 push", true}, {"primary_conninfo", "password=hunter2", true},
		{"synchronous_standby_names", "other", true}, {"log_file_mode", "0640", true},
	})
	m.Superuser = config.Role{Username: "postgres", Password: "hunter2", Options: tlsOptions("host=h sslmode = require sslkey='/a b'")}
	m.Replication = m.Superuser
	m.Rules["pg_hba"] = rules("# remark\r\n\nhost all all \\\n all ldap ldapbindpasswd=\"hunter2\"\r\n")
	path := filepath.Join(t.TempDir(), "member.yml")
	if err := m.Save(path); err != nil {
		t.Fatal(err)
	}
	local, err := config.Load(path, nil)
	if err != nil || len(local.Warnings) > 0 {
		t.Fatal(err, local)
	}
	seed, err := config.ParseDynamic(local.Bootstrap.DCS)
	if err != nil {
		t.Fatal(err)
	}
	p := local.PostgreSQL(seed)
	got := []any{local.Scope, p.ListenAddresses, p.ConnURL, p.ConfigDir, p.BaseName, p.ClusterWide["max_connections"], p.Parameters, p.HBA, p.Superuser}
	want := []any{
		"17-main", []string{"localhost", "10.0.0.7", "::1"}, "postgres://10.0.0.7:5433/postgres", "/etc/pg", "own", "300",
		map[string]string{
			"log_line_prefix": awkward, "archive_command": "PGPASSWORD=hunter2 push", "wal_keep_size": "128MB",
			"synchronous_standby_names": "other", "log_file_mode": "0640",
		},
		[]string{`host all all  all ldap ldapbindpasswd="hunter2"`},
		config.Role{Username: "postgres", Password: "hunter2", Options: map[string]string{"sslmode": "require", "sslkey": "/a b"}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	var printed strings.Builder
	if err := m.Print(&printed); err != nil || strings.Contains(printed.String(), "hunter2") {
		t.Errorf("%v:\n%s", err, &printed)
	}
}

func TestSaveMakesAPrivateFileAndReplacesNone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "member.yml")
	if err := Sample().Save(path); err != nil {
		t.Fatal(err)
	}
	first, _ := os.ReadFile(path)
	err := Sample().Save(path)
	second, _ := os.ReadFile(path)
	if info, _ := os.Stat(path); err == nil || string(first) != string(second) || info.Mode() != 0o600 {
		t.Errorf("saving again: %v; mode %v", err, info.Mode())
	}
}

func TestABadConnectionStringIsNotRepeated(t *testing.T) {
	if _, err := FromServer(t.Context(), "postgres://u:hunter2@127.0.0.1:x/"); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Error(err)
	}
}
