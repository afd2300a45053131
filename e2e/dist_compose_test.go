//go:build dist

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

type composeService struct {
	Image, Command        string
	Environment           map[string]string
	Volumes, Tmpfs, Ports []string
	Healthcheck           struct{ Test []string }
}

type imageConfig struct {
	User, WorkingDir, StopSignal string
	Entrypoint, Cmd, Env         []string
}

// variables gives every variable of the Compose file the same value.
func (c composeService) variables(value string) (all []string) {
	for name, text := range c.Environment {
		all = append(all, name+"="+os.Expand(text, func(string) string { return value }))
	}
	return all
}

// compose runs each service of compose.yaml without Docker: in the image's layout, with the machine's PostgreSQL and etcd.
func (w workshop) compose(t *testing.T) {
	const password, major = lab.SuperuserPassword, "99"
	s, machineOn := stageMachines(t, lab.Options{SeparateEtcd: true})
	s.StopEtcd()
	var file struct{ Services map[string]composeService }
	var image imageConfig
	text, err := os.ReadFile("../compose.yaml")
	s.must(errors.Join(err, yaml.Unmarshal(text, &file), json.Unmarshal([]byte(mustShell(t, "..", "packaging/image/config "+major)), &image)))
	binaries := t.TempDir()
	mustShell(t, binaries, `tar --extract --strip-components 2 --file "$1" --wildcards '*/bin/*'`, w.tagged.file("tar.gz"))

	hosts, names := map[string]*lab.Host{"proxy": s.Clients}, "127.0.0.1 localhost\n"
	for _, host := range s.Hosts {
		hosts[host.Name] = host
		names += host.IP + " " + host.Name + "\n"
	}
	s.same("the number of services", len(file.Services), len(hosts))
	uid, gid, _ := strings.Cut(image.User, ":")
	asUser := []string{"setpriv", "--reuid", uid, "--regid", gid, "--clear-groups", "--no-new-privs", "--bounding-set", "-all"}
	machines, prefixes := map[string]machine{}, map[string][]string{}
	for name, service := range file.Services {
		for _, port := range service.Ports {
			s.must(require(strings.HasPrefix(port, "127.0.0.1:"), "%s publishes %s beyond loopback", name, port))
		}
		m := machineOn(hosts[name])
		s.must(os.WriteFile(m.Path("/etc/hosts"), []byte(names), 0o644))
		options := []string{"--read-only"}
		for _, mount := range service.Tmpfs {
			options = append(options, "--tmpfs", mount)
		}
		prefix, command := []string{"env", "-i", "PATH=" + os.Getenv("PATH")}, []string{"etcd"}
		if service.Image == "" {
			_, err := hosts[name].RunAsRoot(s.ctx, "sh", "-ec", `"$1/packaging/image/layout" "$2" "$3"; mkdir -p "$2/$4"; ln -s "$5" "$2/$4/bin"`,
				"layout", w.origin, m.Root, binaries, "usr/lib/postgresql/"+major, s.BinDir)
			s.must(err)
			prefix, command = slices.Concat(asUser, []string{"env", "-i", "-C", image.WorkingDir}, image.Env), slices.Concat(image.Entrypoint, image.Cmd)
		}
		if service.Command != "" {
			command = slices.Concat(image.Entrypoint, strings.Fields(service.Command))
		}
		for _, volume := range service.Volumes {
			// Like Docker's, a new volume takes after the image's directory.
			_, path, _ := strings.Cut(volume, ":")
			_, err := hosts[name].RunAsRoot(s.ctx, "sh", "-ec", `mkdir -p "$1" "$2"; chown --reference "$1" "$2"; chmod --reference "$1" "$2"`,
				"volume", filepath.Join(m.Root, path), s.DataDir)
			s.must(err)
			options = append(options, "--bind", s.DataDir+":"+path)
		}
		machines[name], prefixes[name] = m, append(prefix, service.variables(password)...)
		s.must(m.Start(slices.Concat(options, []string{"--"}, prefixes[name], command)...))
	}
	prints := func(name, want string, command ...string) {
		t.Helper()
		s.eventually(func() error {
			output, err := machines[name].Run(s.ctx, slices.Concat(prefixes[name], command)...)
			return errors.Join(err, require(strings.Contains(output, want), "%s on %s printed %q, without %q", command, name, output, want))
		})
	}
	through := func(port int, sql string) []string {
		return []string{"env", "PGPASSWORD=" + password, "psql", "-XAt", fmt.Sprintf("host=127.0.0.1 user=postgres connect_timeout=5 port=%d", port), "-c", sql}
	}

	for name, service := range file.Services {
		if test := service.Healthcheck.Test; test != nil {
			prints(name, "", test[1:]...)
		}
	}
	for _, node := range s.Nodes {
		prints(node.Name, node.Name, "pgbatonctl", "list")
		// The image's psql looks there by itself; other builds look in /tmp.
		prints(node.Name, "postgres", "psql", "-h", "/var/run/postgresql", "-XAtc", "SELECT current_user")
	}
	prints("proxy", "2", through(5000, "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'quorum'")...)
	prints("proxy", "", through(5000, "CREATE TABLE IF NOT EXISTS kept AS SELECT 'written' AS word")...)
	prints("proxy", "written|t", through(5001, "SELECT word, pg_is_in_recovery() FROM kept")...)

	primary, err := lab.Primary(s.ctx, s.Nodes)
	s.must(err)
	pid, err := machines[primary.Name].Init()
	s.must(err)
	_, err = primary.RunAsRoot(s.ctx, "bash", "-c", `kill -s "$1" "$2"`, "stop", image.StopSignal, pid)
	s.must(err)
	status, err := machines[primary.Name].Wait(s.ctx)
	s.must(errors.Join(err, require(status == 0, "the primary's container ended with status %d", status)))
	prints("proxy", "written|f", through(5000, "SELECT word, pg_is_in_recovery() FROM kept")...)
	prints(s.Others(primary)[0].Name, "the agent is shutting down", "pgbatonctl", "history")
	s.neverLogged(password)
}
