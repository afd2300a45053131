package procs

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const deleted = " (deleted)"

// A server is known by its data directory, which all its processes work in.
type server struct {
	given, resolved string
	// program is what its last postmaster ran, which bin_name may have renamed.
	program string
}

func serverOn(dataDir string) server {
	if abs, err := filepath.Abs(dataDir); err == nil {
		dataDir = abs
	}
	options, _ := os.ReadFile(filepath.Join(dataDir, "postmaster.opts")) // Missing until the first start.
	program, _, _ := strings.Cut(strings.TrimSpace(string(options)), ` "`)
	return server{given: dataDir, resolved: Resolve(dataDir), program: program}
}

// Resolve follows the symbolic links in an absolute path, whose end need not exist.
func Resolve(path string) string {
	const maxLinks = 40
	for range maxLinks {
		if parent := filepath.Dir(path); parent != path {
			path = filepath.Join(Resolve(parent), filepath.Base(path))
		}
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		if _, err := os.Stat(path); errors.Is(err, syscall.ELOOP) {
			break
		}
		path = filepath.Clean(target)
	}
	return path
}

func sharesOurMounts(e entry) bool { return e.link("ns/mnt") == entry{pid: os.Getpid()}.link("ns/mnt") }

func (s server) isWorkDirOf(e entry) bool {
	if cwd := e.link("cwd"); cwd != s.resolved && cwd != s.resolved+deleted {
		return false
	}
	if sharesOurMounts(e) {
		return true
	}
	// In a container the same path can be another directory.
	theirs, theirErr := os.Stat(e.path("cwd"))
	ours, ourErr := os.Stat(s.resolved)
	return theirErr == nil && ourErr == nil && os.SameFile(theirs, ours)
}

// standaloneFlags make the postgres program something other than a server.
var standaloneFlags = []string{"--single", "--boot", "--check", "--describe-config", "-C", "-V", "--version"}

func (s server) runsProgram(e entry) bool {
	program := strings.TrimSuffix(e.link("exe"), deleted)
	return program != "" && program == s.program ||
		(e.name == "postgres" || e.name == "postmaster") && strings.HasPrefix(filepath.Base(program), "post")
}

func (s server) isPostgres(e entry) bool {
	if !s.runsProgram(e) {
		return false
	}
	if e.forked {
		return s.isWorkDirOf(e)
	}
	args := e.args()
	if slices.ContainsFunc(args, func(arg string) bool { return slices.Contains(standaloneFlags, arg) }) {
		return false
	}
	// -D finds a postmaster that has yet to enter its directory, or whose directory was renamed.
	i := slices.Index(args, "-D") + 1
	return s.isWorkDirOf(e) || i > 0 && i < len(args) && filepath.Clean(args[i]) == s.given && sharesOurMounts(e)
}

func (s server) isPostmaster(e entry) bool { return !e.forked && s.isPostgres(e) }

// isCommand knows an archive or restore command whose parent has died by the
// variables that the server puts in its environment, which a DBA's shell lacks.
func (s server) isCommand(e entry) bool {
	if e.hasTerminal || e.name == "postgres" || !s.isWorkDirOf(e) || s.runsProgram(e) {
		return false
	}
	if _, leaderLives := lookUp(e.session); leaderLives || e.session == 0 {
		return false
	}
	env := "\x00" + e.read("environ")
	return strings.Contains(env, "\x00PGSYSCONFDIR=") && strings.Contains(env, "\x00LC_NUMERIC=C\x00") &&
		strings.Contains(env, "\x00LC_MONETARY=")
}

func (s server) owns(e entry) bool { return s.isPostgres(e) || s.isCommand(e) }

func (s server) members() ([]entry, error) {
	all, err := table()
	return family(all, s.owns), err
}
