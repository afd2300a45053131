package datadir

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/pgbaton/pgbaton/internal/durable"
)

// A plan is a series of renames, then of symbolic links to set. It can be
// carried out again from the start after a crash at any point.
type plan struct {
	Moves []move `json:"moves"`
	// Links maps the path of a link to its target.
	Links map[string]string `json:"links"`
}

type move struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// moveAll adds the data entries of from whose names have a prefix.
func (p *plan) moveAll(from, to, prefix string) error {
	names, err := Entries(from)
	for _, name := range names {
		if strings.HasPrefix(name, prefix) {
			p.Moves = append(p.Moves, move{filepath.Join(from, name), filepath.Join(to, name)})
		}
	}
	return err
}

func (p *plan) carryOut() error {
	touched := map[string]bool{}
	for _, m := range p.Moves {
		if !exists(m.From) || exists(m.To) {
			continue
		}
		if err := makeDir(filepath.Dir(m.To)); err != nil {
			return err
		}
		if err := os.Rename(m.From, m.To); err != nil {
			return err
		}
		touched[filepath.Dir(m.From)], touched[filepath.Dir(m.To)] = true, true
	}
	for link, target := range p.Links {
		if !exists(filepath.Dir(link)) {
			continue
		}
		if err := errors.Join(ignoreMissing(os.Remove(link)), os.Symlink(target, link)); err != nil {
			return err
		}
		touched[filepath.Dir(link)] = true
	}
	for dir := range touched {
		if err := durable.Sync(dir); err != nil {
			return err
		}
	}
	return nil
}
