package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

const formatVersion = 1

var errGarbled = errors.New("it is garbled")

// stored is the envelope of every file that this package keeps.
type stored[T any] struct {
	Version int `json:"version"`
	Content T   `json:"content"`
}

// load returns the zero T for a missing file.
func load[T any](path string) (content T, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return content, ignoreMissing(err)
	}
	var file stored[T]
	err = json.Unmarshal(text, &file)
	if file.Version > formatVersion {
		return content, fmt.Errorf("%s has format %d, and this pgbaton reads format %d; run the newer pgbaton that wrote it",
			path, file.Version, formatVersion)
	}
	if err != nil {
		return content, fmt.Errorf("cannot read %s: %w: %w", path, errGarbled, err)
	}
	return file.Content, nil
}

func store[T any](path string, content T) error {
	text, err := json.Marshal(stored[T]{formatVersion, content})
	if err != nil {
		return err
	}
	if err := makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	return WriteFile(path, append(text, '\n'), 0o600)
}

// WriteFile replaces a file atomically and durably.
func WriteFile(path string, content []byte, mode fs.FileMode) error {
	dir := filepath.Dir(path)
	if err := renameio.WriteFile(path, content, mode, renameio.WithTempDir(dir)); err != nil {
		return err
	}
	return Sync(dir)
}

// Sync makes a file, or the entries of a directory, durable.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func makeDir(path string) error {
	if exists(path) {
		return nil
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return Sync(filepath.Dir(path))
}

func removeDurably(path string) error {
	if err := os.Remove(path); err != nil {
		return ignoreMissing(err)
	}
	return Sync(filepath.Dir(path))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// inOrder runs steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
