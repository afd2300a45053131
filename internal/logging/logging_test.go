package logging

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/config"
)

// settings reads a log section.
func settings(t *testing.T, section string) config.Log {
	t.Helper()
	l, err := config.Load("", []string{`PATRONI_CONFIGURATION=
name: a
scope: b
etcd3: {host: 127.0.0.1}
restapi: {listen: "127.0.0.1:1"}
postgresql: {listen: 127.0.0.1, data_dir: /d, authentication: {superuser: {username: s}, replication: {username: r}}}
log: ` + section})
	if err != nil || len(l.Warnings) > 0 {
		t.Fatalf("%s: %v, %+v", section, err, l)
	}
	return l.Log
}

// written returns what goes to standard error.
func written(t *testing.T, section string, write func(*sink)) string {
	t.Helper()
	var out bytes.Buffer
	s := newSink(&out)
	s.configure(settings(t, section))
	write(s)
	s.queue.flush(time.Minute)
	return out.String()
}

func TestFormats(t *testing.T) {
	const date = `\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3}`
	for section, want := range map[string]string{
		`{}`: `\d{4}-\d\d-\d\dT[\d:.]{12}\S+ \[WARN\]  100% late: peer=b error="no route"`,
		`{format: '%(asctime)s %(levelname)s: %(message)s', dateformat: ''}`: date + ` WARNING: 100% late: peer=b error="no route"`,
		`{dateformat: '%Y/%j'}`: `\d{4}/\d{3} WARNING: 100% late: .*`,
		`{format: '%(levelname)-8s|%(levelname).1s|%(msecs)03d|%(levelno)s|%(created).2f|%%|%(name)s %(filename)s:%(lineno)d'}`: `WARNING \|W\|\d{3}\|30\|\d+\.\d\d\|%\|patroni logging_test.go:\d+`,
		`{type: json}`: `\{"asctime":"` + date + `","levelname":"WARNING","message":"100% late","error":"no route","peer":"b"\}`,
		`{type: json, format: [message, {levelname: level}, levelno], static_fields: {app: db, n: 1, level: x}}`: `\{"message":"100% late","level":"WARNING","levelno":30,"app":"db","n":1,"error":"no route","peer":"b"\}`,
	} {
		got := written(t, section, func(s *sink) {
			s.logger.Debug("hidden")
			s.logger.With("peer", "b").Warn("100% late", "error", errors.New("no route"))
		})
		if !regexp.MustCompile("^" + want + "\n$").MatchString(got) {
			t.Errorf("%s:\n got %swant %s", section, got, want)
		}
	}
}

func TestReconfigureReachesDerivedLoggers(t *testing.T) {
	got := written(t, `{format: '%(message)s'}`, func(s *sink) {
		derived := s.logger.Named("part")
		standard := s.logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
		derived.Debug("before")
		s.configure(settings(t, `{level: error, loggers: {patroni: debug, urllib3: error}, format: '%(module)s %(message)s'}`))
		derived.Debug("after")
		standard.Print("standard")
	})
	if want := "logging_test part: after\nlogging_test standard\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAModuleTakesTheNearestLevel(t *testing.T) {
	l := settings(t, `{level: WARNING, loggers: {patroni.postgresql: DEBUG, patroni.postgresql.slots: CRITICAL}}`)
	for function, want := range map[string]hclog.Level{
		"rewind.Run": hclog.Debug, "internal/slots.(*Keeper).Sync": hclog.Error, "ha/agent.(*agent).run.func1": hclog.Warn,
	} {
		var r record
		r.caller.Function = ownPackages + function
		if got := threshold(&l, r.module()); got != want {
			t.Errorf("%s: got %v, want %v", function, got, want)
		}
	}
}

func TestFilesRotate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	path := filepath.Join(dir, fileName)
	stderr := written(t, `{format: '%(message)s', mode: 0660, file_num: 2, file_size: 8, dir: `+dir+`}`, func(s *sink) {
		for i := range 8 {
			s.logger.Info(fmt.Sprintf("%03d", i))
		}
		s.queue.flush(time.Minute)
		if err := os.Rename(path, path+".moved"); err != nil {
			t.Fatal(err)
		}
		s.logger.Info("new")
	})
	for suffix, want := range map[string]string{"": "new\n", ".moved": "006\n007\n", ".1": "004\n005\n", ".2": "002\n003\n", ".3": ""} {
		if got, _ := os.ReadFile(path + suffix); string(got) != want {
			t.Errorf("%s has %q, want %q", fileName+suffix, got, want)
		}
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o660 || stderr != "" {
		t.Errorf("file %v, %v; standard error %q", info, err, stderr)
	}
}

func TestAnUnwritableFileLosesNoLine(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "log")
	if err := os.WriteFile(dir, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	stderr := written(t, `{format: '%(message)s', dir: `+dir+`}`, func(s *sink) {
		s.logger.Info("one")
		s.logger.Info("two")
		s.queue.flush(time.Minute)
		if err := os.Remove(dir); err != nil {
			t.Fatal(err)
		}
		s.logger.Info("three")
	})
	file, _ := os.ReadFile(filepath.Join(dir, fileName))
	if !regexp.MustCompile("^cannot write the log file.*\none\ntwo\n$").MatchString(stderr) || string(file) != "three\n" {
		t.Errorf("standard error %q, file %q", stderr, file)
	}
}

func TestBlockedPipeDropsLinesAndSaysSo(t *testing.T) {
	in, out := io.Pipe()
	s := newSink(out)
	s.configure(settings(t, `{max_queue_size: 5}`))
	for range 100 {
		s.logger.Info("line")
	}
	s.queue.flush(0)
	go func() {
		s.queue.flush(time.Minute)
		_ = out.Close()
	}()
	kept, dropped := 0, 0
	for lines := bufio.NewScanner(in); lines.Scan(); {
		var count int
		if _, notice, ok := strings.Cut(lines.Text(), "count="); !ok {
			kept++
		} else if _, err := fmt.Sscan(notice, &count); err != nil {
			t.Fatal(err)
		}
		dropped += count
	}
	if kept > 6 || kept+dropped != 100 {
		t.Errorf("%d lines were kept and %d reported as dropped", kept, dropped)
	}
}
