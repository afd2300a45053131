package config

import (
	"encoding/json"
	"errors"
)

// YAMLToJSON reads any YAML value as the agent would, and keeps its nulls.
// Source names the text in errors. An empty text is null.
func YAMLToJSON(source string, data []byte) ([]byte, error) {
	b := &builder{source: source, lines: true}
	n, err := b.parse(data)
	if err != nil {
		return nil, err
	}
	if len(b.repeats) > 0 {
		return nil, errors.New(b.repeats[0])
	}
	return json.Marshal(n.export((*node).allKeys))
}
