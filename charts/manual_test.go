package charts

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/pgbaton/pgbaton/internal/manualtest"
)

func decode[T any](t *testing.T, text manualtest.Text) (value T) {
	t.Helper()
	check(t, yaml.Unmarshal([]byte(text), &value))
	return value
}

func TestTheManualHasTheChartsDefaults(t *testing.T) {
	values := decode[any](t, manualtest.Read(t, "charts/pgbaton/values.yaml"))
	for _, row := range manualtest.Read(t, "docs/kubernetes.md").Section(t, "Values").Rows(t, "Value") {
		documented, _ := row[1].Literal()
		for _, key := range row[0].Keys() {
			value := values
			for part := range strings.SplitSeq(key, ".") {
				section, _ := value.(map[string]any)
				value = section[part]
			}
			if value == nil || !reflect.DeepEqual(value, decode[any](t, manualtest.Text(documented))) {
				t.Errorf("the default of %s is %v, not %s", key, value, documented)
			}
		}
	}
}

type schema struct {
	Ref                     string `yaml:"$ref"`
	Properties, Definitions map[string]schema
	// Additional is false for an object that takes only its Properties.
	Additional any `yaml:"additionalProperties"`
}

// The manual sends its reader to values.yaml for the full list.
func TestTheManualsValuesFileHasWhatTheSchemaAllows(t *testing.T) {
	root := decode[schema](t, manualtest.Read(t, "charts/pgbaton/values.schema.json"))
	documented, allowed := []string{"global"}, []string(nil) // Helm passes global to every subchart
	var walk func(prefix string, s schema, value any)
	walk = func(prefix string, s schema, value any) {
		if name, ok := strings.CutPrefix(s.Ref, "#/definitions/"); ok {
			s = root.Definitions[name]
		}
		// Kubernetes documents its own types.
		if s.Additional != false || strings.HasSuffix(prefix, "affinity.") || strings.HasSuffix(prefix, "resources.") {
			return
		}
		if prefix == "settings." {
			settings := manualtest.Read(t, "docs/settings.md").Names(t, "Key")
			for key := range s.Properties {
				if !slices.Contains(settings, key) {
					t.Errorf("the chart takes settings.%s, which is no dynamic setting", key)
				}
			}
			return
		}
		section, _ := value.(map[string]any)
		for key := range section {
			documented = append(documented, prefix+key)
		}
		for key, inner := range s.Properties {
			allowed = append(allowed, prefix+key)
			walk(prefix+key+".", inner, section[key])
		}
	}
	walk("", root, decode[any](t, manualtest.Read(t, "charts/pgbaton/values.yaml")))
	manualtest.Same(t, "value", documented, allowed)
}
