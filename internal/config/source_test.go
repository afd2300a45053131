package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

func writeFiles(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestDirectoryIsMergedInOrderUnderTheEnvironment(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"1.yml":     "scope: first\nname: first\netcd3: {hosts: 'a:1', username: u}",
		"2.yaml":    "scope: second\netcd3: {password: p}",
		"3.yml.bak": "scope: stale",
	})
	l, err := LoadClient(dir, []string{"PATRONI_NAME=variable"})
	if err != nil {
		t.Fatal(err)
	}
	if e := l.Etcd; l.Scope != "second" || l.Name != "variable" || e.Username != "u" || e.Password != "p" || !slices.Equal(e.Endpoints, []string{"http://a:1"}) {
		t.Errorf("got %+v", l)
	}
}

func TestInlineConfigurationStandsInForAFile(t *testing.T) {
	dir := writeFiles(t, map[string]string{"a.yml": "scope: file"})
	environ := []string{"PATRONI_CONFIGURATION=scope: inline", "PATRONI_SCOPE=variable"}
	for path, want := range map[string]string{"": "inline", filepath.Join(dir, "missing.yml"): "inline", dir: "variable"} {
		if l, err := LoadClient(path, environ); err != nil || l.Scope != want {
			t.Errorf("path %q: got %+v, %v; want scope %s", path, l, err, want)
		}
	}
	if _, err := LoadClient(filepath.Join(dir, "missing.yml"), nil); err == nil {
		t.Error("a missing file went unnoticed")
	}
	if _, err := Load(t.TempDir(), nil); err == nil || !strings.Contains(err.Error(), "holds no settings") {
		t.Errorf("an empty directory: %v", err)
	}
	if _, err := LoadClient("", []string{"PATRONI_CONFIGURATION=[a]"}); err == nil || !strings.Contains(err.Error(), configurationVariable) {
		t.Errorf("a list as the configuration: %v", err)
	}
}

func TestClientReadsOnlyItsOwnSections(t *testing.T) {
	const agent = "PATRONI_CONFIGURATION=postgresql: {callbacks: {on_start: x}}\nrestapi: {auth: 'u:p:q'}\n"
	for text, want := range map[string]Credential{
		agent: {"u", "p:q"},
		agent + "ctl: {authentication: {username: c, password: d}}": {"c", "d"},
	} {
		if l, err := LoadClient("", []string{text}); err != nil || l.Ctl.Auth != want || l.Namespace != DefaultNamespace {
			t.Errorf("got %+v, %v; want %v", l, err, want)
		}
	}
}

func TestParseDCSURL(t *testing.T) {
	for _, c := range [][4]string{
		{"etcd3://h:1/ns/", "http://h:1", "ns", ""},
		{"h", "http://h:2379", "", ""},
		{"https://u:p%40@[::1]/a/b", "https://[::1]:2379", "a/b", "p@"},
	} {
		e, namespace, err := ParseDCSURL(c[0])
		if err != nil || !slices.Equal(e.Endpoints, c[1:2]) || namespace != c[2] || e.Password != c[3] ||
			(e.TLS != nil) != strings.HasPrefix(c[0], "https") {
			t.Errorf("%s: got %+v, %q, %v", c[0], e, namespace, err)
		}
	}
	for _, bad := range []string{"", "consul://h", "ftp://h", "h:99999", "etcd3://u:hunter2@h:x"} {
		if _, _, err := ParseDCSURL(bad); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", bad, err)
		}
	}
}

func TestFailoverTimeoutIsNoLongerThanAMemberPromises(t *testing.T) {
	d, err := ParseDynamic([]byte(`{"failover_timeout":5000}`))
	if err != nil || d.Settings.FailoverTimeout != cluster.LongestFailoverTimeout || len(d.Warnings) != 1 {
		t.Errorf("got %+v, %v", d, err)
	}
}

func TestNamesThatMatchOtherStandbysAreRefused(t *testing.T) {
	for _, name := range []string{"'*'", strings.ToUpper(cluster.Placeholder), "a,b", strings.Repeat("a", 64)} {
		if _, err := loadExample(t, "name: pg-1", "name: "+name); err == nil || !strings.Contains(err.Error(), "cannot name a standby") {
			t.Errorf("%s: %v", name, err)
		}
	}
}
