package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

const configurationVariable = "PATRONI_CONFIGURATION"

// readSources gathers the configuration from wherever Patroni would.
func (r *reader) readSources(path string, environ []string) (*node, error) {
	root := &node{source: cmp.Or(path, "the environment (no configuration file was given)"), fields: map[string]*node{}}
	inline := getenv(environ, configurationVariable)
	files, err := listFiles(path)
	// A missing file is a slip unless the environment stands in for it.
	if err != nil && (!errors.Is(err, fs.ErrNotExist) || inline+getenv(environ, "PATRONI_SCOPE") == "") {
		return nil, fmt.Errorf("cannot read the configuration: %w; give the path of a YAML file, or of a directory of them", err)
	}
	if len(files) == 0 && inline != "" {
		root.source = configurationVariable
		return root, r.mergeDocument(root, configurationVariable, []byte(inline))
	}
	for _, file := range files {
		data, err := readFile(file)
		if err != nil {
			return nil, fmt.Errorf("cannot read the configuration: %w; make it readable by this user", err)
		}
		if err := r.mergeDocument(root, file, data); err != nil {
			return nil, err
		}
	}
	r.mergeVariables(root, environ)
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

func (r *reader) mergeDocument(root *node, source string, data []byte) error {
	b := &builder{source: source, lines: true}
	document, err := b.parse(data)
	if err != nil {
		return err
	}
	if !document.null() && document.fields == nil {
		return fmt.Errorf("%s: not a configuration; it must consist of `key: value` lines", source)
	}
	r.warnings = append(r.warnings, b.repeats...)
	root.merge(document)
	return nil
}
