package config

import (
	"slices"
	"strings"

	"github.com/pgbaton/pgbaton/internal/lazy"
)

var optionName = lazy.Regexp(`^[a-zA-Z][a-zA-Z0-9-]*$`)

// options turns a map, or a list of flags and one-key maps, into long options.
// It leaves out, and passes to refuse, those that cannot be given.
func (r *reader) options(n *node, refuse func(*node, string, ...any), reserved string) []string {
	if n == nil {
		return nil
	}
	var args []string
	add := func(at *node, option string) {
		name, value, _ := strings.Cut(option, "=")
		switch {
		case !optionName().MatchString(name):
			refuse(at, "not an option's name; write the long name without dashes in front")
		// The programs take any unambiguous prefix of an option's name.
		case slices.ContainsFunc(strings.Fields(reserved), func(full string) bool { return strings.HasPrefix(full, name) }):
			refuse(at, "the option %q is pgbaton's to choose; remove it", name)
		case name == "compress" && !strings.HasPrefix(value, "server-"):
			refuse(at, "only the server can compress a copy; write a method such as server-gzip")
		default:
			args = append(args, "--"+option)
		}
	}
	items := n.items
	if items == nil {
		items = []*node{n}
	}
	for _, item := range items {
		if item.fields == nil && !item.null() {
			add(item, r.text(item, ""))
		}
		for _, key := range item.keys() {
			value := item.get(key)
			if on, isBool := parseBool(value.text); !isBool || quantity().MatchString(value.text) {
				add(value, key+"="+r.text(value, ""))
			} else if on {
				add(value, key)
			}
		}
	}
	return args
}
