// Package nodestate keeps small values in a node's state directory, durably.
package nodestate

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pgbaton/pgbaton/internal/durable"
)

const format = 1

// ErrDamaged is wrapped by the error for a file that cannot be parsed.
var ErrDamaged = errors.New("is damaged")

// A File holds one value as JSON. It is named by its path.
type File[T any] string

type envelope[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

// Load returns the stored value, or the zero value if none was ever saved.
func (f File[T]) Load() (T, error) {
	var stored envelope[T]
	content, err := os.ReadFile(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return stored.Value, nil
	}
	if err != nil {
		return stored.Value, fmt.Errorf("cannot read this node's state: %w", err)
	}
	err = json.Unmarshal(content, &stored)
	switch {
	case stored.Format > format:
		err = fmt.Errorf("%s has format %d, and this release reads up to %d: run the newer release of pgbaton that wrote it",
			f, stored.Format, format)
	case err != nil || stored.Format < 1:
		err = fmt.Errorf("%s %w: delete the directory %s, after saving any WAL or old data that you want from it, "+
			"and this node will rejoin as a new voter", f, ErrDamaged, filepath.Dir(string(f)))
	}
	return stored.Value, err
}

// Save replaces the stored value. A crash leaves the old one or the new.
func (f File[T]) Save(value T) error {
	content, err := json.Marshal(envelope[T]{format, value})
	if err != nil {
		return err
	}
	return durable.WriteFile(string(f), append(content, '\n'), 0o600)
}
