package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/lazy"
)

// A trial has PostgreSQL itself judge a configuration. A postmaster starts in
// an empty directory, reads its parameters, loads its libraries and TLS files,
// and then its access rules. The last rule is malformed on purpose, so it exits
// there, before it has started any process or taken any connection.
type trial struct {
	settings map[string]string
	hba      string
	// withAuto includes what ALTER SYSTEM has set.
	withAuto bool
	// forced go on the command line.
	forced map[string]string
}

const (
	lastRule      = "end-of-trial"
	trialPatience = 10 * time.Second
	// trialMemory keeps a trial from taking the running server's memory.
	trialMemory = 2 << 30
)

// An outcome is what a trial's postmaster said.
type outcome struct {
	// fatal is why it would not start, whatever its access rules; empty if it would.
	fatal string
	// messages are all that it logged, each on one line.
	messages []string
}

// notALibrarysDoing matches the failures that no library's start-up code causes.
var notALibrarysDoing = lazy.Regexp(libraryMessages + `|^configuration file|memory|huge_pages`)

// try does not believe a library that loads and then fails, since it may only
// miss the real data directory, or meet its twin in the running server.
func (s *Server) try(ctx context.Context, c *config.PostgreSQL, t trial) (outcome, error) {
	o, err := s.tryOnce(ctx, c, t)
	if err != nil || o.fatal == "" || notALibrarysDoing().MatchString(o.fatal) {
		return o, err
	}
	if strings.Contains(o.fatal, `"../`) {
		return outcome{}, errors.New("a path in the base file leads out of the data directory: make it absolute")
	}
	forced := map[string]string{"shared_preload_libraries": ""}
	maps.Copy(forced, t.forced)
	t.forced = forced
	return s.tryOnce(ctx, c, t)
}

func (s *Server) tryOnce(ctx context.Context, c *config.PostgreSQL, t trial) (outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, trialPatience)
	defer cancel()
	dir, err := os.MkdirTemp("", "pgbaton-trial")
	if err != nil {
		return outcome{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := s.stageTrial(dir, c, t); err != nil {
		return outcome{}, err
	}
	location := []string{"-D", dir, "--data_directory=" + dir}
	if lack := s.lacksMemory(ctx, t, location); lack != "" {
		return outcome{fatal: lack}, nil
	}
	// PostgreSQL still checks the values in the file that these outrank.
	args := append(location, "--hba_file="+filepath.Join(dir, hbaFile), "--external_pid_file="+filepath.Join(dir, "pid"),
		"--listen_addresses=", "--unix_socket_directories=@"+filepath.Base(dir), "--shared_buffers=16MB", "--huge_pages=off",
		"--logging_collector=off", "--log_destination=stderr", "--log_line_prefix=", "--log_min_messages=warning",
		"--log_error_verbosity=default", "--lc_messages=C")
	for name, value := range t.forced {
		args = append(args, "--"+name+"="+value)
	}
	if t.settings["ssl_passphrase_command"] != "" {
		args = append(args, "--ssl=off") // The command may ask a person.
	}
	var log bytes.Buffer
	command := s.bin().Command(ctx, "postgres", args...)
	command.Stderr = &log
	if err := command.Start(); err != nil {
		return outcome{}, err
	}
	_ = unix.Prlimit(command.Process.Pid, unix.RLIMIT_AS, &unix.Rlimit{Cur: trialMemory, Max: trialMemory}, nil) // Fails if it is lower already.
	_ = command.Wait()                                                                                           // It always fails.
	if err := ctx.Err(); err != nil {
		return outcome{}, err
	}
	return readOutcome(strings.ReplaceAll(log.String(), dir+"/", ""))
}

// serversOwn matches what a trial must not reach in the data directory.
var serversOwn = lazy.Regexp(`^(base|global|postmaster\..*|postgresql\.auto\.conf|pg_[a-z_]+)$`)

func (s *Server) stageTrial(dir string, c *config.PostgreSQL, t trial) error {
	settings := maps.Clone(t.settings)
	for name, path := range settings {
		if strings.HasPrefix(name, "ssl_") && (strings.HasSuffix(name, "_file") || strings.HasSuffix(name, "_dir")) && path != "" {
			settings[name] = resolve(s.dir.Path(), path)
		}
	}
	files := map[string]string{
		mainFile: "include_if_exists " + quote(resolve(c.ConfigDir, includedFile(c))) + "\n" + settingLines(settings),
		hbaFile:  t.hba + "\n\n" + lastRule + "\n",
	}
	for _, name := range []string{"PG_VERSION", "global/pg_control"} {
		content, err := os.ReadFile(filepath.Join(s.dir.Path(), name))
		if err != nil {
			return err
		}
		files[name] = string(content)
	}
	if t.withAuto {
		files[mainFile] += "include_if_exists " + quote(filepath.Join(s.dir.Path(), autoFile)) + "\n"
	}
	var err error
	for _, name := range []string{"global", "pg_notify", "pg_dynshmem", "pg_stat_tmp"} {
		err = errors.Join(err, os.Mkdir(filepath.Join(dir, name), 0o700))
	}
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	// Certificates and lists of users go by relative paths.
	for _, source := range []string{c.ConfigDir, s.dir.Path()} {
		entries, _ := os.ReadDir(source) // What is missing, the trial reports.
		for _, entry := range entries {
			if name := entry.Name(); !serversOwn().MatchString(name) || strings.HasPrefix(name, "pg_hba") {
				_ = os.Symlink(filepath.Join(source, name), filepath.Join(dir, name)) // The first of a name wins.
			}
		}
	}
	return err
}

func resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// lacksMemory judges the two settings that a trial cannot afford to use.
func (s *Server) lacksMemory(ctx context.Context, t trial, location []string) string {
	value := func(name string) string {
		if _, set := t.settings[name]; !set && !t.withAuto {
			return ""
		}
		out, _ := s.bin().Output(ctx, "postgres", append([]string{"-C", name}, location...)...) // The trial reports a failure.
		return strings.TrimSpace(out)
	}
	const blockSize = 8192
	if blocks, err := strconv.ParseUint(value("shared_buffers"), 10, 64); err == nil && exceedsMemory(blocks*blockSize) {
		return "shared_buffers is more than all the memory of this host"
	}
	if value("huge_pages") == "on" && !hasHugePages() {
		return "huge_pages is on, but this host has none: set vm.nr_hugepages"
	}
	return ""
}

func exceedsMemory(size uint64) bool {
	var info unix.Sysinfo_t
	return unix.Sysinfo(&info) == nil && size/uint64(info.Unit) > uint64(info.Totalram+info.Totalswap) //nolint:unconvert // 32 bits on some systems
}

func hasHugePages() bool {
	counts, _ := filepath.Glob("/sys/kernel/mm/hugepages/*/nr_*hugepages") // The pattern is well formed.
	for _, path := range counts {
		if count, err := os.ReadFile(path); err != nil || string(count) != "0\n" {
			return true
		}
	}
	return len(counts) == 0 // The kernel does not tell.
}

var (
	messageStart  = lazy.Regexp(`(?m)^(?:LOG|WARNING|ERROR|FATAL):  `)
	memoryRequest = lazy.Regexp(`\(currently (\d+) bytes\)`)
)

func readOutcome(log string) (o outcome, err error) {
	starts := append(messageStart().FindAllStringIndex(log, -1), []int{len(log)})
	for i, start := range starts[:len(starts)-1] {
		message := strings.Join(strings.Fields(log[start[1]:starts[i+1][0]]), " ")
		if strings.Contains(message, `"`+lastRule+`"`) {
			return outcome{messages: o.messages}, nil
		}
		o.messages = append(o.messages, message)
		if strings.HasPrefix(log[start[0]:], "FATAL") {
			o.fatal = message
		}
	}
	if request := memoryRequest().FindStringSubmatch(o.fatal); request != nil {
		if size, err := strconv.ParseUint(request[1], 10, 64); err == nil && !exceedsMemory(size) {
			return outcome{}, errors.New("it needs more shared memory than a trial may take")
		}
		o.fatal = "PostgreSQL would need " + request[1] + " bytes of shared memory, more than this host has"
	}
	// Some checks print their own line, under the program's name.
	if _, complaint, found := strings.Cut(lastLine(log), ": "); o.fatal == "" && found && !messageStart().MatchString(lastLine(log)) {
		o.fatal = strings.TrimSpace(complaint)
	}
	if o.fatal == "" {
		return outcome{}, fmt.Errorf("the trial ended without a verdict: %s", lastLine(log))
	}
	return o, nil
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndexByte(text, '\n')+1:]
}

// explain adds to a failure the messages about parameters that led up to it.
func (o outcome) explain() string {
	var parts []string
	for _, message := range o.messages {
		if message != o.fatal && aboutParameter().MatchString(message) || strings.HasPrefix(message, "syntax error") {
			parts = append(parts, message)
		}
	}
	return strings.Join(append(parts, o.fatal), "; ")
}
