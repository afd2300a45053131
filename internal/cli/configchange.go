package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/pgbaton/pgbaton/internal/config"
)

const parametersPath = "postgresql.parameters."

// readDocument reads YAML that must be a mapping, and returns it as JSON.
func readDocument(source string, text []byte) ([]byte, error) {
	document, err := config.YAMLToJSON(source, text)
	if err == nil && document[0] != '{' {
		return nil, fmt.Errorf("%s holds no settings; write them as YAML, such as `ttl: 30`", source)
	}
	return document, err
}

// applyDocument merges YAML into a configuration. A null deletes.
func applyDocument(document []byte, source string, text []byte) ([]byte, error) {
	patch, err := readDocument(source, text)
	if err != nil {
		return nil, err
	}
	return jsonpatch.MergePatch(document, patch)
}

// applyAssignment carries out "a.b=value", where the value is YAML. An empty one deletes.
func applyAssignment(document []byte, assignment string) ([]byte, error) {
	key, text, found := strings.Cut(assignment, "=")
	key = strings.TrimSpace(key)
	path := strings.Split(key, ".")
	if strings.HasPrefix(key, parametersPath) {
		path = strings.SplitN(key, ".", 3) // a parameter's name may have dots
	}
	if !found || slices.Contains(path, "") {
		return nil, fmt.Errorf("%q sets nothing; write name=value, or name= to delete", key)
	}
	encoded, err := config.YAMLToJSON("the value of "+key, []byte(text))
	if err != nil {
		return nil, fmt.Errorf("%w (a value is YAML, so text may need quotes of its own)", err)
	}
	value, valueErr := decodeJSON(encoded)
	root, err := decodeJSON(document)
	if err := errors.Join(valueErr, err); err != nil {
		return nil, err
	}
	return json.Marshal(assign(root, path, value))
}

// assign returns a section with a value set or, if nil, deleted along with the sections that this empties.
func assign(parent any, path []string, value any) any {
	section, isSection := parent.(map[string]any)
	_, present := section[path[0]]
	switch {
	case value == nil && !present:
		return parent
	case !isSection:
		section = map[string]any{}
	}
	child := value
	if len(path) > 1 {
		child = assign(section[path[0]], path[1:], value)
	}
	section[path[0]] = child
	if rest, isSection := child.(map[string]any); value == nil && (child == nil || isSection && len(rest) == 0) {
		delete(section, path[0])
	}
	return section
}
