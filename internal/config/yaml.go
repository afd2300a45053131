package config

import "encoding/json"

// YAMLToJSON reads any YAML value as the agent would, and keeps its nulls.
// Source names the text in errors. An empty text is null.
func YAMLToJSON(source string, data []byte) ([]byte, error) {
	n, err := (&builder{source: source, lines: true}).parse(data)
	if err != nil {
		return nil, err
	}
	return json.Marshal(n.export((*node).allKeys))
}
