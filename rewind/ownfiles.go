package rewind

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/pgbaton/pgbaton/internal/durable"
)

// maxOwnFileSize tells configuration from a log that is kept in the data directory.
const maxOwnFileSize = 16 << 20

// clusterFiles are the top-level files that describe the data rather than the node.
var clusterFiles = []string{"PG_VERSION", "backup_label", "tablespace_map", "postmaster.pid"}

// ownFiles are a node's configuration, keys and certificates, by relative path.
// pg_rewind replaces them with the source's.
type ownFiles map[string]ownFile

type ownFile struct {
	content []byte
	mode    fs.FileMode
}

func readOwnFiles(dataDir string) (ownFiles, error) {
	top, topErr := fs.Glob(os.DirFS(dataDir), "*")
	included, includedErr := fs.Glob(os.DirFS(dataDir), "*.d/*")
	files := ownFiles{}
	for _, name := range append(top, included...) {
		path := filepath.Join(dataDir, name)
		info, err := os.Lstat(path)
		if err != nil {
			return nil, err
		}
		if !info.Mode().IsRegular() || info.Size() > maxOwnFileSize || slices.Contains(clusterFiles, name) {
			continue
		}
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		files[name] = ownFile{content, info.Mode().Perm()}
	}
	return files, errors.Join(topErr, includedErr)
}

// keyExtensions mark the own files that a clone must carry over, being this host's alone.
var keyExtensions = []string{".crt", ".key", ".pem", ".crl", ".keytab"}

func readKeys(dataDir string) (ownFiles, error) {
	own, err := readOwnFiles(dataDir)
	maps.DeleteFunc(own, func(name string, file ownFile) bool {
		// An interrupted rewind leaves files empty.
		return filepath.Dir(name) != "." || len(file.content) == 0 || !slices.Contains(keyExtensions, filepath.Ext(name))
	})
	return own, err
}

// add writes these files into a directory, durably, and leaves its others alone.
func (own ownFiles) add(dataDir string) (err error) {
	for name, file := range own {
		path := filepath.Join(dataDir, name)
		err = errors.Join(err, os.RemoveAll(path), durable.WriteFile(path, file.content, file.mode))
	}
	return err
}

// restore makes these the directory's only such files. It does not sync them.
func (own ownFiles) restore(dataDir string) error {
	present, err := readOwnFiles(dataDir)
	for name := range present {
		if _, ok := own[name]; !ok {
			err = errors.Join(err, os.Remove(filepath.Join(dataDir, name)))
		}
	}
	for name, file := range own {
		if now, ok := present[name]; !ok || now.mode != file.mode || !bytes.Equal(now.content, file.content) {
			path := filepath.Join(dataDir, name)
			err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.RemoveAll(path),
				os.WriteFile(path, file.content, file.mode))
		}
	}
	return err
}
