package config

import (
	"maps"
	"slices"
	"strings"
	"sync"
)

// variables maps each recognised environment variable to its dotted key.
var variables = sync.OnceValue(func() map[string]string {
	paths := map[string]string{
		"PATRONI_LOGLEVEL": "log.level", "PATRONI_LOGFORMAT": "log.format", "PATRONI_LOG_DATEFMT": "log.dateformat",
	}
	add := func(prefix, section string, keys []string) {
		for _, key := range keys {
			if !listed("auth authentication", key) {
				paths[strings.ToUpper("PATRONI_"+prefix+key)] = join(section, key)
			}
		}
	}
	add("", "", strings.Fields("name scope namespace thread_pool_size thread_stack_size"))
	for _, section := range []string{"log", "restapi", "ctl", "etcd3", "pgbouncer"} {
		add(section+"_", section, sections[section].all())
		add(section+"_", section+".authentication", sections[section+".authentication"].all())
	}
	add("postgresql_", "postgresql", strings.Fields("listen connect_address proxy_address config_dir data_dir pgpass bin_dir"))
	add("postgresql_bin_", "postgresql.bin_name", strings.Fields(programs))
	for _, role := range sections["postgresql.authentication"].all() {
		add(role+"_", "postgresql.authentication."+role, strings.Fields(passwordKeys+" "+roleOptions))
	}
	for _, store := range strings.Fields(otherStores + " citus") {
		add(store+"_", store, strings.Fields("host hosts url proxy srv labels self_addr partner_addrs group"))
	}
	return paths
})

func getenv(environ []string, name string) string {
	for _, entry := range slices.Backward(environ) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// mergeVariables lays the PATRONI_ variables over root.
func (r *reader) mergeVariables(root *node, environ []string) {
	given := map[string]*node{}
	// Sorting lets PATRONI_LOG_LEVEL outrank its old name, PATRONI_LOGLEVEL.
	for _, entry := range slices.Sorted(slices.Values(environ)) {
		name, _, _ := strings.Cut(entry, "=")
		if !strings.HasPrefix(name, "PATRONI_") {
			continue
		}
		switch path, text := variables()[name], getenv(environ, name); {
		case text == "":
		case path != "":
			given[path] = r.variable(name, path, text)
		default:
			// Images and scripts have PATRONI_ variables of their own, so this is no error.
			if nearest, misspelt := nearestWord(name, slices.Sorted(maps.Keys(variables()))); misspelt {
				r.warn(&node{source: name}, "unknown variable, ignored; did you mean %s?", nearest)
			}
		}
	}
	for _, path := range slices.Sorted(maps.Keys(given)) {
		root.set(path, given[path])
		// A password outranks the file's, whichever way each is given.
		if rival := rivalPassword(path); rival != "" && given[rival] == nil {
			root.set(rival, &node{source: given[path].source, path: rival})
		}
	}
}

func rivalPassword(path string) string {
	switch {
	case strings.HasSuffix(path, ".password"):
		return path + "_file"
	case strings.HasSuffix(path, ".password_file"):
		return strings.TrimSuffix(path, "_file")
	}
	return ""
}

// variable reads a value. It is text unless the key takes a map, or the list of log.format or of databases.
// Lists of hosts may be text anywhere.
func (r *reader) variable(name, path, text string) *node {
	trimmed := strings.TrimSpace(text)
	var brackets string
	switch {
	case listed("log.loggers log.static_fields restapi.http_extra_headers restapi.https_extra_headers", path):
		brackets = "{}"
	case path == "pgbouncer.databases" || path == "log.format" && !strings.Contains(text, "%("):
		brackets = "[]"
	default:
		return &node{source: name, path: path, scalar: text, text: text}
	}
	if !strings.HasPrefix(trimmed, brackets[:1]) && !strings.HasPrefix(trimmed, "- ") && !strings.Contains(trimmed, "\n") {
		trimmed = brackets[:1] + trimmed + brackets[1:]
	}
	value, err := (&builder{source: name}).parse([]byte(trimmed))
	if err != nil {
		r.errs = append(r.errs, err)
		return &node{source: name, path: path}
	}
	// `a:b`, with no space, is a key without a value, and would vanish unnoticed.
	if len(value.keys()) < len(value.fields) {
		r.fail(value, "a name has no value; write `name: value, name: value`, with a space after each colon")
	}
	return value
}
