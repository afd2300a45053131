package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/pgbaton/pgbaton/internal/lazy"
)

// A node is a value together with where it was written. A nil node is absent.
type node struct {
	// source is a file and line, or a variable; path is the dotted key.
	source, path string
	// scalar is a bool, json.Number or string, and text is how it was spelt.
	scalar any
	text   string
	items  []*node
	fields map[string]*node
}

func (n *node) null() bool {
	return n == nil || n.scalar == nil && n.items == nil && n.fields == nil
}

// get follows keys down from n. A null value counts as absent.
func (n *node) get(keys ...string) *node {
	for _, key := range keys {
		if n == nil {
			return nil
		}
		n = n.fields[key]
	}
	if n.null() {
		return nil
	}
	return n
}

// keys returns the keys that have a value, sorted.
func (n *node) keys() []string {
	return slices.DeleteFunc(n.allKeys(), func(key string) bool { return n.fields[key].null() })
}

func (n *node) allKeys() []string {
	if n == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(n.fields))
}

func (n *node) place() string {
	if n.path == "" {
		return n.source
	}
	// `{password:secret}`, with no space, makes the password part of a key.
	return n.source + ": " + runOnKey().ReplaceAllString(n.path, "$1...")
}

var runOnKey = lazy.Regexp(`(?is)((?:password|auth)[:= ]).*`)

// plain returns n as encoding/json takes it.
func (n *node) plain() any { return n.export((*node).meantKeys) }

// meantKeys leaves out the keys that have no value, except that a slot may be just a name.
func (n *node) meantKeys() []string {
	if strings.HasSuffix(n.path, "slots") {
		return n.allKeys()
	}
	return n.keys()
}

// export returns n as maps, slices and scalars, with the keys that choose picks.
func (n *node) export(choose func(*node) []string) any {
	switch {
	case n.fields != nil:
		fields := map[string]any{}
		for _, key := range choose(n) {
			fields[key] = n.fields[key].export(choose)
		}
		return fields
	case n.items != nil:
		items := make([]any, len(n.items))
		for i, item := range n.items {
			items[i] = item.export(choose)
		}
		return items
	}
	return n.scalar
}

// merge lays over on top of n: maps merge deeply, and anything else replaces.
func (n *node) merge(over *node) {
	for key, value := range over.fields {
		if old := n.fields[key]; old != nil && old.fields != nil && value.fields != nil {
			old.merge(value)
		} else {
			n.fields[key] = value
		}
	}
}

func join(path, key string) string { return strings.TrimPrefix(path+"."+key, ".") }

// set merges a value in at a dotted path.
func (n *node) set(path string, value *node) {
	for keys := strings.Split(path, "."); len(keys) > 0; keys = keys[:len(keys)-1] {
		last := len(keys) - 1
		value = &node{source: value.source, path: strings.Join(keys[:last], "."), fields: map[string]*node{keys[last]: value}}
	}
	n.merge(value)
}
