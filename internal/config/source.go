package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const configurationVariable = "PATRONI_CONFIGURATION"

// variables maps each recognised environment variable to its dotted key.
var variables = func() map[string]string {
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
	for _, section := range []string{"log", "restapi", "ctl", "etcd3"} {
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
}()

func getenv(environ []string, name string) string {
	for _, entry := range slices.Backward(environ) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// readSources gathers the configuration from wherever Patroni would.
func readSources(path string, environ []string) (*node, error) {
	root := &node{source: cmp.Or(path, "the environment (no configuration file was given)"), fields: map[string]*node{}}
	inline := getenv(environ, configurationVariable)
	files, err := listFiles(path)
	// A missing file is a slip unless the environment stands in for it.
	if err != nil && (!errors.Is(err, fs.ErrNotExist) || inline+getenv(environ, "PATRONI_SCOPE") == "") {
		return nil, fmt.Errorf("cannot read the configuration: %w; give the path of a YAML file, or of a directory of them", err)
	}
	if len(files) == 0 && inline != "" {
		root.source = configurationVariable
		return root, root.mergeDocument(configurationVariable, []byte(inline))
	}
	for _, file := range files {
		data, err := readFile(file)
		if err != nil {
			return nil, fmt.Errorf("cannot read the configuration: %w; make it readable by this user", err)
		}
		if err := root.mergeDocument(file, data); err != nil {
			return nil, err
		}
	}
	root.mergeVariables(environ)
	return root, nil
}

func listFiles(path string) ([]string, error) {
	if path == "" {
		return nil, nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	var files []string
	for _, entry := range entries {
		if !entry.IsDir() && listed(".yml .yaml", filepath.Ext(entry.Name())) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	return files, err
}

// readFile stops just past the size limit.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, maxBytes+1))
}

func (n *node) mergeDocument(source string, data []byte) error {
	document, err := (&builder{source: source, lines: true}).parse(data)
	if err != nil {
		return err
	}
	if !document.null() && document.fields == nil {
		return fmt.Errorf("%s: not a configuration; it must consist of `key: value` lines", source)
	}
	n.merge(document)
	return nil
}

func (n *node) mergeVariables(environ []string) {
	// Sorting lets PATRONI_LOG_LEVEL outrank its old name, PATRONI_LOGLEVEL.
	for _, entry := range slices.Sorted(slices.Values(environ)) {
		name, _, _ := strings.Cut(entry, "=")
		path, text := variables[name], getenv(environ, name)
		if path == "" || text == "" {
			continue
		}
		value := &node{source: name, path: path, scalar: text, text: text}
		for keys := strings.Split(path, "."); len(keys) > 0; keys = keys[:len(keys)-1] {
			last := len(keys) - 1
			value = &node{source: name, path: strings.Join(keys[:last], "."), fields: map[string]*node{keys[last]: value}}
		}
		n.merge(value)
	}
}
