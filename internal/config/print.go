package config

import (
	"bytes"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/pgbaton/pgbaton/internal/lazy"
)

const hidden = "<hidden>"

var (
	secretKey = lazy.Regexp(`(?i)(^auth|authorization|passw(or)?d|passphrase|(^|[-_.])pass|secret|(secret|access|api)[-_]?key|token)$`)
	// These find a password within a connection string, a command, an access rule or an address.
	secretAssignment = lazy.Regexp(`(?i)((?:passw(?:or)?d|[-_]pass|secrets?|secret\w*key|token)\s*=\s*|--password\s+)(?:'(?:\\.|[^'\\])*'|"[^"]*"|\S)+`)
	secretInAddress  = lazy.Regexp(`(://[^\s:/]*:|^[^\s:/]+:)(?:[^\s/]|/[^\s/])\S*@`)
)

// HidePasswords returns a setting's value as it may be shown.
func HidePasswords(key, value string) string {
	if secretKey().MatchString(key) && value != "" {
		return hidden
	}
	return secretInAddress().ReplaceAllString(secretAssignment().ReplaceAllString(value, "${1}"+hidden), "${1}"+hidden+"@")
}

// Print returns as one YAML document what Load would read, with the passwords hidden.
func Print(path string, environ []string) ([]byte, error) {
	root, err := new(reader).readSources(path, environ)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err = encoder.Encode(root.shown(""))
	return out.Bytes(), err
}

// shown returns the value of a key, without its passwords.
func (n *node) shown(key string) *yaml.Node {
	switch {
	case n.null():
		return &yaml.Node{Kind: yaml.ScalarNode, Value: "null"}
	case n.scalar == nil && secretKey().MatchString(key):
		return yamlText(hidden)
	case n.items != nil:
		list := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range n.items {
			list.Content = append(list.Content, item.shown(key))
		}
		return list
	case n.fields != nil:
		section := &yaml.Node{Kind: yaml.MappingNode}
		for _, key := range n.meantKeys() {
			if !runOnKey().MatchString(key) {
				section.Content = append(section.Content, yamlText(key), n.fields[key].shown(key))
			}
		}
		return section
	}
	text := HidePasswords(key, n.text)
	if _, isText := n.scalar.(string); isText || text != n.text {
		return yamlText(text)
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: text}
}

// yamlText quotes a text if it would read as anything else.
func yamlText(text string) *yaml.Node {
	y := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	if resolve(y) != text || strings.Contains(text, "\n") {
		y.Style = yaml.DoubleQuotedStyle
	}
	return y
}
