package config

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/internal/manualtest"
)

// leafKeys returns the dotted keys that do something, are accepted or are refused, down to where the manual stops.
func leafKeys(section string) (keys []string) {
	set := sections[section]
	for _, key := range strings.Fields(set.used + " " + set.moot + " " + set.refused) {
		path := join(section, key)
		_, nested := sections[path]
		// The keys within these are given elsewhere.
		if nested && !listed("bootstrap.dcs postgresql.superuser postgresql.replication postgresql.pg_rewind", path) {
			keys = append(keys, leafKeys(path)...)
		} else {
			keys = append(keys, path)
		}
	}
	return keys
}

// documentedKeys returns each key of some tables, with its default.
func documentedKeys(t *testing.T, text manualtest.Text, prefix string) map[string]manualtest.Text {
	defaults := map[string]manualtest.Text{}
	for _, row := range text.Rows(t, "Key") {
		for _, key := range row[0].Keys() {
			for _, role := range sections["postgresql.authentication"].all() {
				defaults[prefix+strings.Replace(key, "ROLE", role, 1)] = row[1]
			}
		}
	}
	return defaults
}

func localKeys(t *testing.T) map[string]manualtest.Text {
	return documentedKeys(t, manualtest.Read(t, "docs/configuration.md"), "")
}

func dynamicKeys(t *testing.T) map[string]manualtest.Text {
	return documentedKeys(t, manualtest.Read(t, "docs/settings.md"), dynamicSection+".")
}

func TestTheManualListsTheLocalKeys(t *testing.T) {
	manualtest.Same(t, "key", slices.Collect(maps.Keys(localKeys(t))), append(leafKeys(""), "bootstrap.users"))
}

func TestTheManualListsTheDynamicKeys(t *testing.T) {
	_, shared, _ := strings.Cut(string(manualtest.Read(t, "docs/configuration.md")), "may also be dynamic")
	shared, _, _ = strings.Cut(shared, "\n#")
	documented := documentedKeys(t, manualtest.Text(shared), dynamicSection+".")
	maps.Copy(documented, dynamicKeys(t))
	manualtest.Same(t, "key", slices.Collect(maps.Keys(documented)), append(leafKeys(dynamicSection), dynamicSection+".postgresql"))
}

const leastConfiguration = `
scope: s
name: n
etcd3: {hosts: e}
restapi: {listen: "h:8008"}
bootstrap: {dcs: {own_note: 1}}
pgbouncer: {addresses: b, username: u}
postgresql: {listen: "h:5432", data_dir: /d, authentication: {superuser: {username: s}, replication: {username: r}}}
`

// effectOf returns what an agent makes of leastConfiguration with one key set.
func effectOf(t *testing.T, key, value string) (meaning, error) {
	for _, part := range slices.Backward(strings.Split(key, ".")) {
		value = "{" + part + ": " + value + "}"
	}
	l, err := Load(writeFiles(t, map[string]string{"1.yml": leastConfiguration, "2.yml": value}), nil)
	if err != nil {
		return meaning{}, err
	}
	seed, err := ParseDynamic(l.Bootstrap.DCS)
	m := meaning{l, l.PostgreSQL(seed), l.Settings(seed)}
	// These hold the text as it was given, or the file's name.
	l.Bootstrap.DCS, l.PublishedTags, l.postgres, l.Warnings = nil, nil, nil, nil
	return m, err
}

func TestTheManualsDefaultsChangeNothing(t *testing.T) {
	want, err := effectOf(t, "scope", "s")
	if err != nil {
		t.Fatal(err)
	}
	defaults := localKeys(t)
	maps.Copy(defaults, dynamicKeys(t))
	wide := []string{"wal_keep_size"}
	for name := range clusterWide {
		wide = append(wide, name)
	}
	parameters := manualtest.Read(t, "docs/parameters.md").Section(t, "Cluster-wide parameters")
	manualtest.Same(t, "parameter", parameters.Names(t, "Parameter"), wide)
	for _, row := range parameters.Rows(t, "Parameter") {
		defaults[dynamicSection+".postgresql.parameters."+row[0].Code()[0]] = row[1]
	}
	for key, cell := range defaults {
		if value, ok := cell.Literal(); ok {
			if got, err := effectOf(t, key, value); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("the default of %s is not %s: %v", key, value, err)
			}
		} else if cell == "required" && !strings.Contains(key, ".rewind.") {
			if _, err := effectOf(t, key, "null"); err == nil {
				t.Errorf("%s is not required", key)
			}
		}
	}
}

func TestTheManualListsTheVariables(t *testing.T) {
	var documented, actual []string
	for _, row := range manualtest.Read(t, "docs/configuration.md").Rows(t, "Variable") {
		names := row[0].Code()
		for i, key := range row[1].Keys() {
			name := names[min(i, len(names)-1)]
			section, whole := strings.CutSuffix(key, ".*")
			if !whole && key != "auth" {
				documented = append(documented, name+"="+key)
			}
			for _, key := range sections[section].all() {
				if whole && !listed("auth authentication", key) {
					documented = append(documented, strings.Replace(name, "*", strings.ToUpper(key), 1)+"="+join(section, key))
				}
			}
		}
	}
	// These are known only so that they can be refused.
	refused := regexp.MustCompile(`^(` + strings.ReplaceAll(sections[""].refused, " ", "|") + `)\.`)
	for name, key := range variables() {
		if !refused.MatchString(key) {
			actual = append(actual, name+"="+key)
		}
	}
	manualtest.Same(t, "variable", documented, actual)
}
