package nodestate

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLastValueSavedIsLoaded(t *testing.T) {
	f := File[int](filepath.Join(t.TempDir(), "n.json"))
	for want := range 3 {
		if got, err := f.Load(); got != want || err != nil {
			t.Fatalf("got %d, %v; want %d", got, err, want)
		}
		if err := f.Save(want + 1); err != nil {
			t.Fatal(err)
		}
	}
	if info, err := os.Stat(string(f)); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("not private: %v, %v", info, err)
	}
}

func TestDamageIsToldFromANewerFormat(t *testing.T) {
	f := File[int](filepath.Join(t.TempDir(), "n.json"))
	for content, damaged := range map[string]bool{
		"": true, "null": true, `{"value":1}`: true, `{"format":1,"val`: true, `{"format":1,"value":"x"}`: true,
		`{"format":2,"value":1}`: false, `{"value":"x","format":2}`: false,
	} {
		if err := os.WriteFile(string(f), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := f.Load(); err == nil || errors.Is(err, ErrDamaged) != damaged || strings.Contains(err.Error(), "newer release") == damaged {
			t.Errorf("%q: %v", content, err)
		}
	}
}
