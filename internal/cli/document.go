package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v3"
)

// showDocument prints a value as json, or as the same in yaml.
func (a *app) showDocument(document any, f format) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(document); err != nil {
		return err
	}
	convert := jsonToYAML
	if f == "json" {
		convert = spaceJSON
	}
	shown, err := convert(encoded.Bytes())
	a.print(shown)
	return err
}

// spaceJSON puts a space after each colon and comma, as patronictl does. Scripts grep for that.
func spaceJSON(data []byte) (string, error) {
	var lines bytes.Buffer
	err := json.Indent(&lines, data, "", "")
	return strings.NewReplacer(",\n", ", ", "\n", "").Replace(lines.String()) + "\n", err
}

// jsonToYAML sorts the keys, and indents as patronictl does.
func jsonToYAML(data []byte) (string, error) {
	value, err := decodeJSON(data)
	if err != nil {
		return "", err
	}
	var encoded strings.Builder
	encoder := yaml.NewEncoder(&encoded)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err = cmp.Or(encoder.Encode(withPlainNumbers(value)), encoder.Close())
	return encoded.String(), err
}

// decodeJSON keeps every digit of a number.
func decodeJSON(data []byte) (value any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return value, err
}

// withPlainNumbers keeps the YAML encoder from quoting each json.Number.
func withPlainNumbers(value any) any {
	switch value := value.(type) {
	case json.Number:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: string(value)}
	case map[string]any:
		for key := range value {
			value[key] = withPlainNumbers(value[key])
		}
	case []any:
		for i := range value {
			value[i] = withPlainNumbers(value[i])
		}
	}
	return value
}
