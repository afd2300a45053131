package configgen

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/pgbaton/pgbaton/internal/config"
)

// A layout writes a Member as commented YAML. It is no text/template, because that
// package's reflection makes the linker keep megabytes of unused methods in the agent.
type layout struct {
	bytes.Buffer
	withPasswords bool
}

func (l *layout) line(text string) { l.WriteString(text + "\n") }

func (l *layout) quote(key, value string) string {
	if !l.withPasswords {
		value = config.HidePasswords(key, value)
	}
	return strconv.Quote(value) // YAML has all of Go's escapes
}

func (l *layout) set(indent int, key, value string) {
	l.line(fmt.Sprintf("%*s%s: %s", indent, "", key, l.quote(key, value)))
}

func (l *layout) setAll(indent int, settings map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		l.set(indent, key, settings[key])
	}
}

func (l *layout) member(m *Member) {
	l.line("# Check this file with `pgbaton --validate-config FILE`, and run it with `pgbaton FILE`.")
	l.line("\n# The scope is the same on every member, and the name is each one's own.")
	l.set(0, "scope", m.Scope)
	l.set(0, "name", m.Name)
	l.line("\netcd3:")
	l.line("  # List every etcd server, with commas between.")
	l.set(2, "hosts", m.Etcd)
	l.line("\nrestapi:")
	l.set(2, "listen", m.RESTListen)
	l.set(2, "connect_address", m.RESTAddress)
	l.bootstrap(m)
	l.postgreSQL(m)
}

func (l *layout) bootstrap(m *Member) {
	l.line("\nbootstrap:")
	l.line("  # This seeds the settings that all members share. Later, use `pgbatonctl edit-config`.")
	l.line("  dcs:")
	if m.Shared["synchronous_standby_names"] != "" {
		l.line("    # The server's own synchronous_standby_names stays in force. With quorum, pgbaton")
		l.line("    # manages it, and a failover loses no commit.")
		l.line(`    synchronous_mode: "off"`)
	} else {
		l.line("    synchronous_mode: quorum")
	}
	l.line("    postgresql:")
	l.line("      parameters:")
	l.setAll(8, m.Shared)
	if !m.Running {
		l.line("  initdb:")
		l.line("    - encoding: UTF8")
		l.line("    - data-checksums")
	}
}

func (l *layout) postgreSQL(m *Member) {
	l.line("\npostgresql:")
	l.set(2, "listen", m.Listen)
	l.line("  # Other members must be able to reach this address.")
	l.set(2, "connect_address", m.Address)
	l.set(2, "data_dir", m.DataDir)
	given := maps.Clone(m.Optional)
	maps.DeleteFunc(given, func(_, value string) bool { return value == "" })
	l.setAll(2, given)
	if m.UseSocket {
		l.line("  use_unix_socket: true")
	}
	l.line("  # Every member needs the same roles and passwords.")
	l.line("  authentication:")
	l.line("    superuser:")
	l.role(m.Superuser)
	l.line("    replication:")
	if m.Replication.Username == m.Superuser.Username {
		l.line("      # The superuser stands in here. Name a role with REPLICATION, and admit it in pg_hba.")
	}
	l.role(m.Replication)
	if len(m.Own) > 0 {
		l.line("  parameters:")
		l.setAll(4, m.Own)
	}
	for _, file := range slices.Sorted(maps.Keys(m.Rules)) {
		if len(m.Rules[file]) > 0 {
			l.line("  " + file + ":")
		}
		for _, rule := range m.Rules[file] {
			l.line("    - " + l.quote("", rule))
		}
	}
}

func (l *layout) role(role config.Role) {
	l.set(6, "username", role.Username)
	if role.Password != "" && l.withPasswords {
		l.set(6, "password", role.Password)
	} else {
		l.line("      # Give its password here, as password or password_file.")
	}
	l.setAll(6, role.Options)
}
