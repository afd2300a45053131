// Package configcheck tells whether this host can run a configuration: whether
// its programs, directories and ports are there. It changes nothing.
package configcheck

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/pgbin"
)

// A Report has the problems that would stop an agent, and warnings that need not.
type Report struct {
	Problems, Warnings []string
}

func (r *Report) problem(key, format string, args ...any) {
	r.Problems = append(r.Problems, key+": "+fmt.Sprintf(format, args...))
}

func (r *Report) warn(key, format string, args ...any) {
	r.Warnings = append(r.Warnings, key+": "+fmt.Sprintf(format, args...))
}

// Host checks a configuration against this host, as the calling user.
// With tryPorts it also listens, for a moment, on each address.
func Host(ctx context.Context, local *config.Local, tryPorts bool) Report {
	var r Report
	var seed *config.Dynamic
	if local.Bootstrap != nil {
		var err error
		if seed, err = config.ParseDynamic(local.Bootstrap.DCS); err != nil {
			r.problem("bootstrap.dcs", "%v", err)
		}
	}
	postgres := local.PostgreSQL(seed)
	r.dataDir(postgres.DataDir, r.programs(ctx, pgbin.For(postgres)))
	if postgres.ConfigDir != postgres.DataDir {
		r.writable("postgresql.config_dir", postgres.ConfigDir)
	}
	if dir := local.Log.File.Dir; dir != "" {
		r.writable("log.dir", dir)
	}
	r.scripts(local.Bootstrap, postgres)
	if local.Watchdog.Required {
		// Opening the device would arm it.
		if err := unix.Access(local.Watchdog.Device, unix.W_OK); err != nil {
			r.warn("watchdog.device", "%s: %v; this member cannot lead until the agent's user can write to it", local.Watchdog.Device, err)
		}
	}
	if tryPorts {
		r.ports(local.REST.Listen, postgres)
	}
	return r
}

// programs returns PostgreSQL's major version, or zero.
func (r *Report) programs(ctx context.Context, bin pgbin.Dir) int {
	var missing []string
	for _, program := range strings.Fields("postgres initdb pg_controldata pg_basebackup pg_rewind pg_waldump") {
		if _, err := exec.LookPath(bin.Path(program)); err != nil {
			missing = append(missing, bin.Path(program))
		}
	}
	if len(missing) > 0 {
		r.problem("postgresql.bin_dir", "cannot run %s; set it to the directory with the server's programs", strings.Join(missing, ", "))
		return 0
	}
	major, err := bin.Version(ctx)
	if err != nil {
		r.problem("postgresql.bin_dir", "%v", err)
	}
	return major
}

func (r *Report) dataDir(dir string, major int) {
	const key = "postgresql.data_dir"
	if !r.writable(key, dir) {
		return
	}
	if entries, _ := datadir.Entries(dir); len(entries) == 0 {
		return
	}
	content, err := os.ReadFile(filepath.Join(dir, "PG_VERSION"))
	switch version := strings.TrimSpace(string(content)); {
	case err != nil:
		r.problem(key, "%s is neither empty nor a data directory (%v); name one that is", dir, err)
	case major != 0 && version != strconv.Itoa(major):
		r.problem(key, "%s is of PostgreSQL %.10s, but the programs are of %d; set postgresql.bin_dir to match", dir, version, major)
	}
}

// writable checks a directory, or if it is missing, the one in which it would be made.
func (r *Report) writable(key, dir string) bool {
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir):
		return r.writable(key, filepath.Dir(dir))
	case err != nil:
		r.problem(key, "%v; name a directory that the agent's user can reach", err)
	case !info.IsDir():
		r.problem(key, "%s is not a directory; name one", dir)
	case unix.Access(dir, unix.W_OK|unix.X_OK) != nil:
		r.problem(key, "this user cannot write to %s; create the directory, and give it to the agent's user", dir)
	default:
		return true
	}
	return false
}

// scripts only warns, since a member can run until one of them is needed.
func (r *Report) scripts(bootstrap *config.Bootstrap, postgres config.PostgreSQL) {
	commands := map[string]config.Command{"postgresql.pre_promote": postgres.PrePromote, "postgresql.before_stop": postgres.BeforeStop}
	for action, command := range postgres.Callbacks {
		commands["postgresql.callbacks."+action] = command
	}
	for _, method := range slices.Concat(postgres.Methods, postgres.Remote.Methods) {
		commands["postgresql."+method.Name+".command"] = method.Command
	}
	if bootstrap != nil {
		commands["bootstrap."+bootstrap.Method.Name+".command"] = bootstrap.Method.Command
		commands["bootstrap.post_bootstrap"] = bootstrap.After
	}
	for _, key := range slices.Sorted(maps.Keys(commands)) {
		if command := commands[key]; command != nil {
			if _, err := exec.LookPath(command[0]); err != nil {
				r.warn(key, "cannot run %s; install it, or make it executable", config.HidePasswords("", command[0]))
			}
		}
	}
}

func (r *Report) ports(rest string, postgres config.PostgreSQL) {
	const remedy = "%v; change the address, or pass --ignore-listen-port if this member is running or is another host"
	// Holding this one shows up a port that is given to both.
	if listener, err := net.Listen("tcp", rest); err != nil {
		r.problem("restapi.listen", remedy, err)
	} else {
		defer func() { _ = listener.Close() }()
	}
	for i, host := range postgres.ListenAddresses {
		listener, err := net.Listen("tcp", net.JoinHostPort(strings.TrimPrefix(host, "*"), strconv.Itoa(postgres.Port)))
		switch {
		case err == nil:
			_ = listener.Close()
		case i > 0 && !errors.Is(err, syscall.EADDRINUSE):
			r.warn("postgresql.listen", "%v; PostgreSQL will start without this address", err) // as with a floating one
		default:
			r.problem("postgresql.listen", remedy, err)
		}
	}
}
