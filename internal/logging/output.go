package logging

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pgbaton/pgbaton/internal/config"
)

// fileName, and the numbers that rotation adds to it, are what collectors set up for Patroni look for.
const fileName = "patroni.log"

// An output writes to the log file, and to standard error if there is none or it fails.
type output struct {
	stderr   io.Writer
	settings *config.Log
	file     *os.File
	failing  bool
}

func (o *output) write(settings *config.Log, line []byte) {
	if settings != o.settings {
		o.close()
		o.settings, o.failing = settings, false
	}
	if settings.File.Dir != "" {
		err := o.append(settings.File, line)
		if err != nil && !o.failing {
			line = append(warning(settings, "cannot write the log file, so lines go here until log.dir is writable", "error", err), line...)
		}
		if o.failing = err != nil; !o.failing {
			return
		}
		o.close()
	}
	_, _ = o.stderr.Write(line) // there is nowhere left to report a failure
}

func (o *output) close() {
	if o.file != nil {
		_ = o.file.Close() // nothing is buffered
		o.file = nil
	}
}

func (o *output) append(to config.LogFile, line []byte) error {
	path := filepath.Join(to.Dir, fileName)
	// Asking by name also notices a file that logrotate has moved away.
	info, err := os.Stat(path)
	if err != nil || !o.holds(info) {
		o.close()
	}
	if err == nil && to.Keep > 0 && to.Size > 0 && info.Size() > 0 && info.Size()+int64(len(line)) > to.Size {
		o.close()
		if err := rotate(path, to.Keep); err != nil {
			return err
		}
	}
	if o.file == nil {
		if err := o.open(path, to.Mode); err != nil {
			return err
		}
	}
	_, err = o.file.Write(line)
	return err
}

// holds reports whether the open file is that one.
func (o *output) holds(file fs.FileInfo) bool {
	own, err := o.file.Stat()
	return err == nil && os.SameFile(own, file)
}

func (o *output) open(path string, mode fs.FileMode) (err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	o.file, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, cmp.Or(mode, 0o666))
	if err != nil || mode == 0 {
		return err
	}
	return o.file.Chmod(mode)
}

// rotate moves each file up one number; the oldest is replaced.
func rotate(path string, keep int) error {
	for i := keep - 1; i > 0; i-- {
		if err := os.Rename(fmt.Sprint(path, ".", i), fmt.Sprint(path, ".", i+1)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.Rename(path, path+".1")
}
