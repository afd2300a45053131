package postgres

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/lazy"
)

// A fault is a part of the configuration that PostgreSQL would not accept.
type fault struct {
	// subject is a parameter's name, or a list's. Value is the offending text,
	// which tells one fault from another but may hold a secret.
	subject, value string
	problem        string
	// instead is what happens, if not that the value is left out.
	instead string
	// inText says that the fault is in what was written, whatever the host has.
	inText bool
}

// A verdict is a configuration with its faults taken out.
type verdict struct {
	// settings are the user's parameters, the cluster-wide and recovery ones included.
	settings   map[string]string
	hba, ident []string
	// withoutTLS says that the server can start only with ssl off. A running
	// one is better left alone: it keeps the TLS files that it has loaded.
	withoutTLS bool
	faults     []fault
	// untried is why PostgreSQL could not be asked about the values, if it could not.
	untried error
}

// userRecovery are the recovery parameters that the user may set.
var userRecovery = []string{"restore_command", "archive_cleanup_command", "recovery_end_command", "recovery_min_apply_delay"}

// userSettings returns all parameters that come from the configuration as written.
func userSettings(c *config.PostgreSQL) map[string]string {
	settings := map[string]string{}
	for name, value := range c.Parameters {
		name = strings.ToLower(name)
		if !slices.Contains(recoveryParameters, name) && name != "config_file" && name != "data_directory" && !strings.HasPrefix(name, "pgbaton.") {
			settings[name] = value
		}
	}
	maps.Copy(settings, c.ClusterWide)
	for _, name := range userRecovery {
		if value := c.Recovery[name]; value != "" {
			settings[name] = value
		}
	}
	return settings
}

// applyTo returns c with nothing in it that PostgreSQL would refuse.
func (v *verdict) applyTo(c config.PostgreSQL, starting bool) *config.PostgreSQL {
	wide := c.ClusterWide
	c.Parameters, c.ClusterWide, c.Recovery = map[string]string{}, map[string]string{}, map[string]string{}
	for name, value := range v.settings {
		if _, isWide := wide[name]; isWide {
			c.ClusterWide[name] = value
		} else if slices.Contains(userRecovery, name) {
			c.Recovery[name] = value
		} else {
			c.Parameters[name] = value
		}
	}
	if v.withoutTLS && starting {
		c.Parameters["ssl"] = "off"
	}
	c.HBA, c.Ident = v.hba, v.ident
	return &c
}

// A vetting works out a verdict.
type vetting struct {
	verdict
	server *Server
	config *config.PostgreSQL
	// withAuto says that the configuration is whole only with postgresql.auto.conf.
	withAuto bool
}

// vet fails only if PostgreSQL's programs cannot be run, or ctx ends.
func (s *Server) vet(ctx context.Context, c *config.PostgreSQL) (*verdict, error) {
	v := vetting{server: s, config: c, verdict: verdict{settings: userSettings(c), hba: c.HBA, ident: c.Ident}}
	if err := v.vetNames(ctx); err != nil {
		return nil, err
	}
	v.blameText(0)
	v.vetPaths()
	first := len(v.faults)
	v.vetIdent()
	v.blameText(first)
	if c.CustomConf != "" && unix.Access(resolve(c.ConfigDir, c.CustomConf), unix.R_OK) != nil {
		v.faults = append(v.faults, fault{subject: "custom_conf", value: c.CustomConf, problem: "cannot read " + c.CustomConf})
	}
	v.untried = v.vetValues(ctx)
	return &v.verdict, ctx.Err()
}

// blameText marks the faults from first on as inText.
func (v *vetting) blameText(first int) {
	for i := first; i < len(v.faults); i++ {
		v.faults[i].inText = true
	}
}

func (v *vetting) leaveOut(name, problem string) {
	v.faults = append(v.faults, fault{subject: name, value: v.settings[name], problem: problem})
	delete(v.settings, name)
}

func (v *vetting) vetNames(ctx context.Context) error {
	s := v.server
	for _, name := range slices.Sorted(maps.Keys(v.settings)) {
		switch {
		case !parameterName().MatchString(name):
			v.leaveOut(name, "this is not the name of a parameter")
		case strings.ContainsRune(v.settings[name], 0):
			v.leaveOut(name, "a value cannot hold a zero byte")
		case !strings.Contains(name, "."):
			if known, err := s.catalog.knows(ctx, s.bin(), s.dir.Path(), name); err != nil {
				return err
			} else if !known {
				// Whatever its value, this is the same fault.
				v.settings[name] = ""
				v.leaveOut(name, fmt.Sprintf("this PostgreSQL has no such parameter; did you mean %q?", s.catalog.nearest(name)))
			}
		}
	}
	return nil
}

var listElement = lazy.Regexp(`"(?:[^"]|"")*"|[^\s,][^,]*`)

// filterList takes out of a list the elements that have a problem.
func (v *vetting) filterList(name string, problemWith func(element string) string) (changed bool) {
	var kept []string
	for _, written := range listElement().FindAllString(v.settings[name], -1) {
		element := unquote(strings.TrimSpace(written))
		if problem := problemWith(element); problem != "" {
			v.faults, changed = append(v.faults, fault{subject: name, value: element, problem: problem}), true
		} else {
			kept = append(kept, written)
		}
	}
	if changed {
		v.settings[name] = strings.Join(kept, ",")
	}
	return changed
}

// vetPaths covers the places that a trial must not write to.
func (v *vetting) vetPaths() {
	dataDir := v.server.dir.Path()
	unwritable := func(dir string) string {
		if err := unix.Access(resolve(dataDir, dir), unix.W_OK); err != nil && filepath.IsAbs(dir) {
			return fmt.Sprintf("cannot write to %s: %v", dir, err)
		}
		return ""
	}
	v.filterList("unix_socket_directories", unwritable)
	if dir := v.settings["log_directory"]; unwritable(dir) != "" {
		// PostgreSQL creates the last part of the path.
		if _, err := os.Stat(dir); err == nil || unwritable(filepath.Dir(filepath.Clean(dir))) != "" {
			v.leaveOut("log_directory", unwritable(dir))
		}
	}
	// These stay, or the server would go by an old file, which may admit anybody.
	for _, list := range [][2]string{{"hba_file", hbaFile}, {"ident_file", identFile}} {
		if path, elsewhere := listPath(v.config, list[0], list[1]); elsewhere {
			if err := unix.Access(path, unix.R_OK); err != nil {
				v.faults = append(v.faults, fault{subject: list[0], value: path, problem: fmt.Sprintf("cannot read %s: %v", path, err), instead: "it is kept"})
			}
		}
	}
	if _, elsewhere := listPath(v.config, "hba_file", hbaFile); elsewhere {
		v.hba = nil
	}
}
