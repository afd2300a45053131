package datadir

import (
	"io/fs"
	"path/filepath"
	"syscall"
)

// A Survey sums up the files of the data. Any change to them makes it differ.
type Survey struct {
	Bytes   uint64
	entries int
	// changed is a sum of times that no program can set back.
	changed int64
}

// Survey passes over what it cannot read, since the files may be changing.
func (d *Dir) Survey() (survey Survey) {
	links, _ := d.Links()
	roots := []string{d.path}
	for _, dir := range links {
		roots = append(roots, dir)
	}
	for _, root := range roots {
		// The final slash follows a root that is a symbolic link.
		_ = filepath.Walk(root+"/", func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				survey.Bytes += uint64(info.Size())
				survey.entries++
				survey.changed += info.Sys().(*syscall.Stat_t).Ctim.Nano()
			}
			return nil
		})
	}
	return survey
}
