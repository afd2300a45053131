package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pgbaton/pgbaton/internal/durable"
	"github.com/pgbaton/pgbaton/internal/nodestate"
)

func load[T any](path string) (T, error) { return nodestate.File[T](path).Load() }

func store[T any](path string, content T) error {
	if err := makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	return nodestate.File[T](path).Save(content)
}

func makeDir(path string) error {
	if exists(path) {
		return nil
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(path))
}

func removeDurably(path string) error {
	if err := os.Remove(path); err != nil {
		return ignoreMissing(err)
	}
	return durable.Sync(filepath.Dir(path))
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
