// Package configgen writes a first configuration: a sample for a new cluster,
// or one that takes over a running PostgreSQL.
package configgen

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pginstall"
)

// A Member is what a generated file says.
type Member struct {
	Scope, Name, Etcd        string
	RESTListen, RESTAddress  string
	Listen, Address, DataDir string
	// Running says that the data exists already.
	Running, UseSocket     bool
	Superuser, Replication config.Role
	// Optional are keys of the postgresql section, left out if empty.
	Optional map[string]string
	// Shared parameters seed the dynamic configuration, and Own are this host's.
	Shared, Own map[string]string
	// Rules are pg_hba and pg_ident.
	Rules map[string][]string
}

func variable(name, fallback string) string { return cmp.Or(os.Getenv("PATRONI_"+name), fallback) }

// newMember fills in what does not depend on PostgreSQL.
func newMember(scope, host string) *Member {
	name, _ := os.Hostname() // there is a fallback
	rest := net.JoinHostPort(host, "8008")
	return &Member{
		Scope: variable("SCOPE", scope), Name: variable("NAME", cmp.Or(name, "pg-1")),
		Etcd:       variable("ETCD3_HOSTS", "127.0.0.1:2379"),
		RESTListen: variable("RESTAPI_LISTEN", rest), RESTAddress: variable("RESTAPI_CONNECT_ADDRESS", rest),
		Shared: map[string]string{}, Own: map[string]string{}, Rules: map[string][]string{},
	}
}

// hostAddress returns the address at which other hosts most likely reach this one.
func hostAddress() string {
	addresses, _ := net.InterfaceAddrs() // there is a fallback
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() && network.IP.To4() != nil {
			return network.IP.String()
		}
	}
	return "127.0.0.1"
}

// Sample describes the first member of a new cluster on this host, with new passwords.
func Sample() *Member {
	host := hostAddress()
	m := newMember("main", host)
	// Named after the agent's user, the superuser gets in on the socket even with no password.
	superuser, home := "postgres", "/var/lib/postgresql"
	if self, err := user.Current(); err == nil && self.Uid != "0" {
		superuser, home = self.Username, cmp.Or(os.Getenv("HOME"), self.HomeDir)
	}
	binDir, _ := pginstall.Find() // --validate-config says what to do if there is none
	m.Optional = map[string]string{"bin_dir": variable("POSTGRESQL_BIN_DIR", binDir)}
	m.Listen = variable("POSTGRESQL_LISTEN", "0.0.0.0:5432")
	m.Address = variable("POSTGRESQL_CONNECT_ADDRESS", net.JoinHostPort(host, "5432"))
	m.DataDir = variable("POSTGRESQL_DATA_DIR", filepath.Join(home, "pgbaton", m.Scope))
	m.Superuser = config.Role{Username: variable("SUPERUSER_USERNAME", superuser), Password: variable("SUPERUSER_PASSWORD", rand.Text())}
	m.Replication = config.Role{Username: variable("REPLICATION_USERNAME", "replicator"), Password: variable("REPLICATION_PASSWORD", rand.Text())}
	m.Shared["max_connections"] = "100"
	// Debian's programs would put the socket where only the user postgres may write.
	if superuser != "postgres" {
		m.Own["unix_socket_directories"] = "/tmp"
	}
	return m
}

// render returns YAML that the agent is known to accept.
func (m *Member) render(withPasswords bool) ([]byte, error) {
	text := layout{withPasswords: withPasswords}
	text.member(m)
	if _, err := config.Load("", []string{"PATRONI_CONFIGURATION=" + text.String()}); err != nil {
		return nil, fmt.Errorf("the configuration would not be valid; a PATRONI_ variable can give another value:\n%w", err)
	}
	return text.Bytes(), nil
}

// Print writes the configuration without its passwords.
func (m *Member) Print(out io.Writer) error {
	text, err := m.render(false)
	if err == nil {
		_, err = out.Write(text)
	}
	return err
}

// Save writes the configuration to a new file that only its owner can read.
func (m *Member) Save(path string) error {
	text, err := m.render(true)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and was left alone; name a new file", path)
	} else if err != nil {
		return fmt.Errorf("%w; name a file in a directory that this user can write to", err)
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
