package datadir

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgbaton/pgbaton/internal/procs"
)

// WALLink is the key of a separate WAL directory in Links.
const WALLink = "pg_wal"

// Links are the parts of the data that live elsewhere. They map a symbolic link
// in the data directory, such as pg_tblspc/16384, to the directory it stands for.
type Links map[string]string

// Links returns the present tablespaces and separate WAL directory.
func (d *Dir) Links() (Links, error) {
	spaces, err := Entries(d.inData("pg_tblspc"))
	if err != nil {
		return nil, err
	}
	names := []string{WALLink}
	for _, oid := range spaces {
		names = append(names, filepath.Join("pg_tblspc", oid))
	}
	links := Links{}
	for _, name := range names {
		if info, err := os.Lstat(d.inData(name)); err != nil || info.Mode()&os.ModeSymlink == 0 {
			continue
		}
		target, err := filepath.EvalSymlinks(d.inData(name))
		if err == nil {
			links[name] = target
		} else if ignoreMissing(err) != nil {
			return nil, err
		}
	}
	return links, nil
}

// OldInsideLinks returns a place inside a tablespace or the WAL directory where
// Replace keeps data, or "". To pg_rewind that is something to delete.
func (d *Dir) OldInsideLinks() (string, error) {
	links, err := d.Links()
	for _, dir := range links {
		if old := filepath.Join(dir, innerName, oldName); exists(old) {
			return old, nil
		}
	}
	return "", err
}

// ownPrefix tells our entries behind a link: major versions can share a tablespace.
func (d *Dir) ownPrefix(link string) string {
	if link == WALLink {
		return ""
	}
	return fmt.Sprintf("PG_%d_", d.major)
}

func (d *Dir) stageLinks(links Links) (Links, error) {
	present, err := d.Links()
	if err != nil {
		return nil, err
	}
	staged := Links{}
	for name, dir := range links {
		if strings.HasPrefix(procs.Resolve(dir)+"/", procs.Resolve(d.path)+"/") {
			// Its staged copy would be moved aside with the old data.
			return nil, fmt.Errorf("%s is needed for %s, but is inside the data directory; "+
				"name another place in postgresql.basebackup (tablespace-mapping, waldir)", dir, name)
		}
		if err := makeDir(dir); err != nil {
			return nil, fmt.Errorf("cannot create the directory for %s: %w", name, err)
		}
		resolved, resolveErr := filepath.EvalSymlinks(dir)
		names, listErr := Entries(dir)
		if err := errors.Join(resolveErr, listErr); err != nil {
			return nil, err
		}
		inUse := slices.ContainsFunc(names, func(entry string) bool { return strings.HasPrefix(entry, d.ownPrefix(name)) })
		if inUse && !slices.Contains(slices.Collect(maps.Values(present)), resolved) {
			return nil, fmt.Errorf("%s is needed for %s, but holds files that are not this data directory's; "+
				"empty it, or name another place in postgresql.basebackup (tablespace-mapping, waldir)", dir, name)
		}
		side, err := d.registerSide(dir)
		if err != nil {
			return nil, err
		}
		staged[name] = filepath.Join(side, stagingName)
		if err := makeDir(staged[name]); err != nil {
			return nil, err
		}
	}
	return staged, nil
}

// sides returns the state directory and its likes beside linked directories.
func (d *Dir) sides() ([]string, error) {
	outside, err := load[[]string](d.inState(sidesName))
	return append([]string{d.state}, outside...), err
}

// registerSide records dir's side directory, so that it is cleaned up after a crash.
func (d *Dir) registerSide(dir string) (string, error) {
	side, sideErr := sideDir(dir)
	sides, listErr := d.sides()
	if err := errors.Join(sideErr, listErr); err != nil || slices.Contains(sides, side) {
		return side, err
	}
	return side, store(d.inState(sidesName), append(sides[1:], side))
}
