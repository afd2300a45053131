package config

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// UnlockedKey returns the role's client key, opened with its sslpassword. It
// returns nil if there is no password, or the key needs none.
func (role Role) UnlockedKey() ([]byte, error) {
	password, path := role.Options["sslpassword"], role.Options["sslkey"]
	if password == "" {
		return nil, nil
	}
	if path == "" {
		home, _ := os.UserHomeDir() // with none, the file is not found
		path = filepath.Join(home, ".postgresql", "postgresql.key")
	}
	locked, err := readFile(path)
	if err != nil {
		return nil, err
	}
	key, err := decryptKey(locked, password)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the sslpassword of role %s does not open %s", role.Username, path)
	case bytes.Equal(key, locked):
		return nil, nil
	}
	return key, nil
}

// NearestName returns the one of names, which must not be empty, that is spelt most like name.
func NearestName(name string, names []string) string {
	return slices.MinFunc(names, func(a, b string) int { return distance(name, a) - distance(name, b) })
}
