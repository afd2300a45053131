package config

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// A meaning is all that an agent takes from a file.
type meaning struct {
	Local    *Local
	Postgres PostgreSQL
	Settings cluster.Settings
}

func understand(t *testing.T, text string, environ ...string) meaning {
	t.Helper()
	l, err := Load(writeFiles(t, map[string]string{"node.yml": text}), environ)
	if err != nil {
		t.Fatal(err)
	}
	var seed *Dynamic
	if l.Bootstrap != nil {
		if seed, err = ParseDynamic(l.Bootstrap.DCS); err != nil {
			t.Fatal(err)
		}
	}
	return meaning{l, l.PostgreSQL(seed), l.Settings(seed)}
}

func (m meaning) diff(other meaning) string {
	return cmp.Diff(m, other, cmpopts.IgnoreUnexported(Local{}, PostgreSQL{}), cmpopts.IgnoreFields(Local{}, "Warnings", "Ctl.TLS", "Log.DateFormat"),
		cmpopts.IgnoreFields(Bootstrap{}, "DCS"))
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// same compares pairs of what was got and what is wanted.
func same(t *testing.T, pairs ...any) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if diff := cmp.Diff(pairs[i+1], pairs[i]); diff != "" {
			t.Errorf("pair %d (-want +got):\n%s", i/2+1, diff)
		}
	}
}

func TestUsersFilesLoad(t *testing.T) {
	m := understand(t, read(t, "testdata/container.yml"))
	same(t, m.Local.Name, "orders-0", m.Local.Namespace, DefaultNamespace, m.Local.REST.Listen, ":8008", len(m.Local.Warnings), 3,
		m.Local.Bootstrap.Method.Command, Command{"envdir", "/run/clone", "/scripts/clone.py", "--until=2026-01-01 10:00"},
		m.Local.Bootstrap.Method.Recovery["recovery_target_inclusive"], "off", m.Postgres.Parameters["wal_keep_size"], "256MB",
		m.Postgres.Remote.Methods[0], Method{Name: "from_archive", Command: Command{"/scripts/restore.sh", "--no_master=1"}, NoLeader: true},
		m.Settings.Remote, cluster.Remote{On: true})

	m = understand(t, read(t, "testdata/package.yml"))
	same(t, len(m.Local.Warnings), 0, m.Postgres.Rewind, Role{Username: "postgres"}, m.Postgres.HBA, []string{"local   all   all   peer"},
		m.Postgres.Methods[0].Command, Command{"/usr/share/patroni/pg_clonecluster_patroni"})

	m = understand(t, read(t, "testdata/template.yml"))
	same(t, len(m.Local.Warnings), 2, m.Local.REST.URL, "http://10.0.0.1:8008/patroni", m.Local.REST.Auth, Credential{},
		len(m.Local.Etcd.Endpoints), 2, m.Settings.Remote.On, false, m.Postgres.Parameters["work_mem"], "64MB", m.Postgres.Rewind.Username, "postgres",
		m.Postgres.BasebackupArgs, []string{"--max-rate=100M", "--verbose"}, m.Local.Watchdog.On, false, len(m.Local.PublishedTags), 0,
		m.Postgres.Methods[0], Method{Name: "pgbackrest", Command: Command{"pgbackrest", "--delta", "restore"}, KeepData: true, NoParams: true})
}

func TestEveryKeyIsTaken(t *testing.T) {
	text := read(t, "testdata/every-key.yml")
	m := understand(t, text)
	same(t, m.Local.Warnings, []string(nil), m.Local.Etcd.Endpoints, []string{"http://p:1"}, m.Local.Watchdog, Watchdog{true, true, "/dev/w", 3},
		m.Local.REST.Headers, map[string]string{"A": "b"}, m.Local.PublishedTags["nofailover"], false,
		m.Settings.Mode, cluster.SyncOff, m.Settings.Remote.ConnURL, "postgres://r1:5433,[::1]:5433/postgres?target_session_attrs=read-write",
		m.Postgres.Slots, []Slot{{Name: "bare", Type: "physical"}, {Name: "typed", Type: "physical"}},
		m.Postgres.IgnoredSlots, []Slot{{"x", "logical", "d", "p"}}, m.Postgres.ProxyURL, "postgres://a:6432/d",
		m.Postgres.PrePromote, Command{"fence", "a b"}, m.Postgres.Rewind.Username, "w", len(m.Postgres.Rewind.Options), 11,
		m.Postgres.Methods[0].Command, Command{"own", "--keep_data=True", "--no_leader=True", "--no_params=False", "--s3_secret_key=hunter2"},
		m.Local.Bootstrap.Method.Command, Command{"make", "--size=1"},
		m.Postgres.ForRole(cluster.RoleReplica).Parameters["work_mem"], "3MB", m.Postgres.ForRole(cluster.RoleStandbyLeader).HBA, []string{"s"})

	m = understand(t, regexp.MustCompile(`standby_cluster: \{[^}]*\}`).ReplaceAllString(text, ""))
	same(t, m.Postgres.Slots, []Slot{{Name: "bare", Type: "physical"}, {"inferred", "logical", "d", "p"}},
		m.Postgres.ForRole(cluster.RolePrimary).Parameters["synchronous_standby_names"], "")
}

func TestFilesAsPeopleSaveThemReadTheSame(t *testing.T) {
	clean := read(t, "testdata/template.yml")
	replaced := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	want := understand(t, clean)
	for name, text := range map[string]string{
		"CRLF":            replaced("\n", "\r\n"),
		"byte-order mark": "\ufeff" + clean,
		"UTF-16":          string(wide),
		"trailing spaces": replaced("\n", "  \n"),
		"document end":    clean + "...\n---\n",
		"on and Off":      replaced(": false", ": Off", ": True", ": on", ": true", ": YES", "mode: off", "mode: False"),
		"quoted booleans": replaced(": false", `: "false"`, ": True", `: "true"`, ": true", `: "true"`, "mode: off", "mode: 'Off'"),
		"quoted numbers":  regexp.MustCompile(`(?m): (-?\d+)$`).ReplaceAllString(clean, `: "$1"`),
		"other numbers":   replaced("25000000", "25_000_000", ": 300", ": 5:00", "0640", "0x1a0"),
		"anchors": replaced("superuser: {", "superuser: &su {", "{username: replicator, password: hunter2}", "{<<: *su, username: replicator}",
			"off\n", "&no off\n", "nofailover: false", "nofailover: *no"),
		"empty sections": replaced("  bin_dir: \"\"\n", "  parameters:\n  pg_hba: []\n  bin_name: {}\n") + "ctl:\nconsul:\n",
	} {
		t.Run(name, func(t *testing.T) {
			if text == clean {
				t.Fatal("nothing was changed")
			}
			if diff := want.diff(understand(t, text)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestPrintHidesOnlyPasswords(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.yml")
	for _, file := range files {
		printed, err := Print(file, nil)
		if err != nil || strings.Contains(string(printed), "hunter2") {
			t.Fatalf("%s: %v\n%s", file, err, printed)
		}
		restored := strings.NewReplacer("auth: "+hidden, "auth: u:hunter2", "passwd="+hidden, `passwd="a hunter2"`, hidden, "hunter2").Replace(string(printed))
		if diff := understand(t, read(t, file)).diff(understand(t, restored)); diff != "" {
			t.Errorf("%s: %s", file, diff)
		}
	}
}

func TestNoMessageShowsAPassword(t *testing.T) {
	for _, c := range [][2]string{
		{"password: change-me}", "password:hunter2}"}, {"password: change-me}", "password=hunter2}"}, {"password: change-me}", "password: a,hunter2}"},
		{"change-me}", "*hunter2}"}, {"change-me}", "!hunter2 }"}, {"change-me}", "[hunter2]}"}, {"change-me}", "{hunter2}}"}, {"change-me}", "@hunter2}"},
		{"change-me}", "hunter2, password: hunter2}"}, {"change-me}", "hunter2, password_file: /absent}"}, {"password: change-me}", "pasword: hunter2}"},
		{"password: change-me}", "password:hunter2: x}"},
		{"hosts: ", "url: http://u:hunter2@h:x #"}, {":8008", ":8008\n  auth: hunter2"}, {":8008", ":8008\n  authentication: u:hunter2"},
		{":8008", ":8008\n  certfile: |\n    -----BEGIN KEY-----\n    hunter2"},
		{"  pg_hba:", "  pre_promote: fence 'hunter2\n  pg_hba:"}, {"  pg_hba:", "  parameters: {primary_conninfo: password=hunter2}\n  pg_hba:"},
	} {
		l, err := loadExample(t, c[0], c[1])
		var said string
		if err != nil {
			said = err.Error()
		} else {
			said = strings.Join(l.Warnings, "\n")
		}
		if said == "" || strings.Contains(said, "hunter2") {
			t.Errorf("%q gives %q", c[1], said)
		}
	}
}

func TestAllProblemsAreReportedAtOnce(t *testing.T) {
	_, err := Load(writeFiles(t, map[string]string{"a.yml": strings.NewReplacer(
		"level: INFO", "level: LOUD", "0640", "640", "data_dir", "data_dri", ": 300", ": [1]",
	).Replace(read(t, "testdata/template.yml"))}), nil)
	if err == nil {
		t.Fatal("it loaded")
	}
	for _, want := range []string{"a.yml:6: log.level", "log.mode", `did you mean "data_dir"`, "data_dir is missing", "master_start_timeout"} {
		if strings.Count(err.Error(), want) != 1 {
			t.Errorf("%q is not named once in:\n%v", want, err)
		}
	}
}

// Reading goes on after an error, so each key must bear a value of any shape.
func TestAWrongShapeNeverCrashes(t *testing.T) {
	root, err := new(reader).readSources("testdata/every-key.yml", nil)
	if err != nil {
		t.Fatal(err)
	}
	var walk func(section *node, wrap func(string) string)
	walk = func(section *node, wrap func(string) string) {
		for key, value := range section.fields {
			inner := func(text string) string { return wrap("{" + key + ": " + text + "}") }
			for _, shape := range []string{"~", "-5", "[~, [], {a: ~}]", "{a: []}"} {
				dir := writeFiles(t, map[string]string{"1.yml": read(t, "testdata/every-key.yml"), "2.yml": inner(shape)})
				if l, err := Load(dir, nil); (l == nil) == (err == nil) {
					t.Errorf("%s: %v, %v", inner(shape), l, err)
				}
			}
			walk(value, inner)
		}
	}
	walk(root, func(text string) string { return text })
}

func TestTheManualHasEveryKey(t *testing.T) {
	manual := read(t, "../../docs/configuration.md")
	for _, link := range regexp.MustCompile(`\]\(([\w-]+\.md)`).FindAllStringSubmatch(manual, -1) {
		page, _ := os.ReadFile("../../docs/" + link[1]) // a missing page documents nothing
		manual += string(page)
	}
	for section, keys := range sections {
		for _, key := range keys.all() {
			if !regexp.MustCompile(`\b` + key + `\b`).MatchString(manual) {
				t.Errorf("%s is in neither docs/configuration.md nor a page that it links to", join(section, key))
			}
		}
	}
}

func TestYAMLToJSON(t *testing.T) {
	for text, want := range map[string]string{
		"": "null", "off": "false", "{a: ~, b: [y, 0600, 1e3, '1', 1:30]}": `{"a":null,"b":["y",384,"1e3","1",90]}`, "{a: 1, a: 2}": "",
	} {
		if got, err := YAMLToJSON("value", []byte(text)); string(got) != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
}

func TestAChangeMayKeepAMistakeButNotAddOne(t *testing.T) {
	const flawed = `{"tll":1,"postgresql":{"parameters":{"max_connections":1}}`
	for _, c := range []struct {
		stored, changed string
		ok              bool
	}{
		{flawed + `}`, flawed + `,"ttl":40}`, true},
		{`{}`, `{"own_note":1}`, true},
		{`garbage`, `{"ttl":40}`, true},
		{`{}`, flawed + `}`, false},
		{flawed + `}`, flawed + `,"slots":{"Bad Name":null}}`, false},
		{`{}`, `{"slots":{"a":{"type":"logical"}}}`, false},
		{`{}`, `{"slots":{"a":{"type":"virtual"}}}`, false},
		{`{}`, `{"ttl":""}`, false},
		{`{}`, `{"standby_cluster":{"host":"a b"}}`, false},
		{`{}`, `{"postgresql":{"basebackup":{"pgdata":"/"}}}`, false},
		{`{}`, `{"postgresql":{"parameters":{"a\nb":1}}}`, false},
		{`{}`, `[]`, false},
		{`{"ttl":40}`, ``, false},
	} {
		if _, err := CheckChange([]byte(c.stored), []byte(c.changed)); (err == nil) != c.ok {
			t.Errorf("%s to %s: %v", c.stored, c.changed, err)
		}
	}
}
