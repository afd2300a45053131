package lab

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// firstOutsider is the last byte of the first outsider's address.
const firstOutsider = 200

// StartOutsider adds a host with a plain PostgreSQL server, for the other side
// of logical replication. It has the lab's superuser, and takes settings such as "work_mem=8MB".
//
// Like the clients, it still reaches an isolated node, and hears nothing of a lost one.
func (l *Lab) StartOutsider(ctx context.Context, settings ...string) (*Host, error) {
	n := len(l.outsiders)
	h := &Host{Name: fmt.Sprint("out", n+1), IP: fmt.Sprint(subnet, firstOutsider+n), lab: l}
	l.outsiders = append(l.outsiders, h)
	if err := h.create(); err != nil {
		return nil, err
	}
	if err := h.plugIn(ctx); err != nil {
		return nil, err
	}
	passwordFile := filepath.Join(l.Home, "password")
	if err := os.WriteFile(h.Path(passwordFile), []byte(SuperuserPassword), 0o644); err != nil {
		return nil, err
	}
	_, err := h.Run(ctx, "initdb", "--no-sync", "--encoding=UTF8", "--auth=scram-sha-256",
		"--username="+Superuser, "--pwfile="+passwordFile, l.DataDir)
	if err != nil {
		return nil, err
	}
	access := "local all all scram-sha-256\nhost all all all scram-sha-256\n"
	if err := os.WriteFile(h.Path(filepath.Join(l.DataDir, "pg_hba.conf")), []byte(access), 0o600); err != nil {
		return nil, err
	}
	command := []string{"postgres", "-D", l.DataDir}
	for _, setting := range append([]string{
		"listen_addresses=" + h.IP, "unix_socket_directories=" + l.Home, "log_line_prefix=" + postgresPrefix + "%p] ",
		"wal_level=logical", "max_prepared_transactions=20", "fsync=off",
	}, settings...) {
		command = append(command, "-c", setting)
	}
	if _, err := h.Start(command...); err != nil {
		return nil, err
	}
	return h, Until(ctx, func() error { return h.Expect(ctx, "SELECT 1", "1") })
}

// Conninfo is a superuser's connection string for whichever of the hosts takes writes.
func Conninfo(database string, hosts ...*Host) string {
	return fmt.Sprintf("host=%s dbname=%s user=%s password=%s target_session_attrs=read-write connect_timeout=2",
		strings.ReplaceAll(addressList(hosts), " ", ""), database, Superuser, SuperuserPassword)
}
