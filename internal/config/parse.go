package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/pgbaton/pgbaton/internal/lazy"
)

// Limits on one document. Values are counted after aliases are expanded.
const (
	maxBytes  = 1 << 20
	maxDepth  = 32
	maxValues = 50_000
)

// A builder turns a parsed document into nodes, within the limits.
type builder struct {
	source string
	// lines says whether line numbers mean anything to the user.
	lines  bool
	values int
	// repeats say where a key was given again. The last one counts, as in Patroni.
	repeats []string
}

func (b *builder) newNode(line int, path string, depth int) (*node, error) {
	n := &node{source: b.source, path: path}
	if b.lines {
		n.source = fmt.Sprintf("%s:%d", b.source, line)
	}
	if b.values++; b.values > maxValues || depth > maxDepth {
		return nil, fmt.Errorf("%s: more than %d values or %d levels of nesting; simplify it, and look for an alias that refers to itself",
			n.source, maxValues, maxDepth)
	}
	return n, nil
}

func checkSize(source string, data []byte) error {
	if len(data) > maxBytes {
		return fmt.Errorf("%s: larger than the limit of %d bytes; check that it is a configuration", source, maxBytes)
	}
	return nil
}

// parse reads a YAML document.
func (b *builder) parse(data []byte) (*node, error) {
	if err := checkSize(b.source, data); err != nil {
		return nil, err
	}
	root := &node{source: b.source}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			// An unquoted password that starts with * would be quoted back as an anchor's name.
			cause, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "yaml: "), " '")
			if !strings.HasSuffix(cause, "unknown anchor") {
				cause = strings.TrimPrefix(err.Error(), "yaml: ")
			}
			return nil, fmt.Errorf("%s: not valid YAML: %s; save it as UTF-8, indent with spaces, and quote values that hold punctuation", b.source, cause)
		}
		next, err := b.fromYAML(document.Content[0], document.Line, "", 0)
		switch {
		case err != nil:
			return nil, err
		case root.null():
			root = next
		case !next.null():
			return nil, fmt.Errorf("%s: a second YAML document starts here; remove the --- line", next.source)
		}
	}
}

func (b *builder) fromYAML(y *yaml.Node, line int, path string, depth int) (*node, error) {
	n, err := b.newNode(line, path, depth)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(y.Tag, "!") && !strings.HasPrefix(y.Tag, "!!") {
		return nil, fmt.Errorf("%s: YAML takes a leading ! for a tag; put the value in quotes", n.place())
	}
	switch y.Kind {
	case yaml.AliasNode:
		return b.fromYAML(y.Alias, line, path, depth+1)
	case yaml.SequenceNode:
		n.items = make([]*node, len(y.Content))
		for i, item := range y.Content {
			if n.items[i], err = b.fromYAML(item, item.Line, path, depth+1); err != nil {
				return nil, err
			}
		}
	case yaml.MappingNode:
		return n, b.fillMap(n, y, depth)
	default:
		n.text, n.scalar = y.Value, resolve(y)
	}
	return n, nil
}

func (b *builder) fillMap(n *node, y *yaml.Node, depth int) error {
	n.fields = map[string]*node{}
	var inherited []*node
	for pair := range slices.Chunk(y.Content, 2) {
		key, path := pair[0], join(n.path, pair[0].Value)
		if key.Tag == "!!merge" {
			path = n.path
		}
		value, err := b.fromYAML(pair[1], key.Line, path, depth+1)
		switch {
		case err != nil:
			return err
		case key.Tag == "!!merge":
			inherited = append(append(inherited, value), value.items...)
		case key.Kind != yaml.ScalarNode:
			return fmt.Errorf("%s: a key must be a plain word; look for a template's {{ }} that was not filled in", value.source)
		case strings.ContainsRune(key.Value, '\u00a0'):
			return fmt.Errorf("%s: has a no-break space, as text copied from a web page may; use plain spaces", value.source)
		case n.fields[key.Value] != nil:
			b.repeats = append(b.repeats, fmt.Sprintf("%s: replaces what was set at %s; keep one of the two", value.place(), n.fields[key.Value].source))
			fallthrough
		default:
			n.fields[key.Value] = value
		}
	}
	for _, parent := range inherited {
		for key, value := range parent.fields {
			if n.fields[key] == nil {
				n.fields[key] = value
			}
		}
	}
	return nil
}

var (
	yamlInteger = lazy.Regexp(`^[-+]?(?:[0-9][0-9_]*|0x[0-9a-fA-F_]+|0b[01_]+)$`)
	yamlBase60  = lazy.Regexp(`^[1-9][0-9]{0,8}(?::[0-5]?[0-9]){1,4}$`)
	yamlFloat   = lazy.Regexp(`^[-+]?(?:[0-9][0-9_]*\.[0-9_]*|\.[0-9]+)(?:[eE][-+][0-9]+)?$`)
)

// resolve types a scalar by YAML 1.1, which Patroni's files are written in.
func resolve(y *yaml.Node) any {
	if y.Tag == "!!null" {
		return nil
	}
	if y.Style != 0 && y.Tag == "!!str" {
		return y.Value
	}
	switch y.Value {
	case "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON":
		return true
	case "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF":
		return false
	}
	digits := strings.ReplaceAll(y.Value, "_", "")
	if i, err := strconv.ParseInt(digits, 0, 64); err == nil && yamlInteger().MatchString(y.Value) {
		return json.Number(strconv.FormatInt(i, 10))
	}
	if yamlBase60().MatchString(digits) {
		total := 0
		for place := range strings.SplitSeq(digits, ":") {
			i, _ := strconv.Atoi(place) // the pattern admits only digits
			total = total*60 + i
		}
		return json.Number(strconv.Itoa(total))
	}
	if f, err := strconv.ParseFloat(digits, 64); err == nil && yamlFloat().MatchString(y.Value) {
		return json.Number(strconv.FormatFloat(f, 'f', -1, 64))
	}
	return y.Value
}

func (b *builder) fromJSON(value any, path string, depth int) (*node, error) {
	n, err := b.newNode(0, path, depth)
	if err != nil {
		return nil, err
	}
	switch value := value.(type) {
	case map[string]any:
		n.fields = map[string]*node{}
		for key, field := range value {
			if n.fields[key], err = b.fromJSON(field, join(path, key), depth+1); err != nil {
				return nil, err
			}
		}
	case []any:
		n.items = make([]*node, len(value))
		for i, item := range value {
			if n.items[i], err = b.fromJSON(item, path, depth+1); err != nil {
				return nil, err
			}
		}
	default:
		n.scalar, n.text = value, fmt.Sprint(value)
	}
	return n, nil
}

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
