package lab

import (
	"context"
	"errors"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The cluster's name and credentials.
const (
	Scope               = "lab"
	Superuser           = "postgres"
	SuperuserPassword   = "super-9f3kq7"
	Replicator          = "replicator"
	ReplicationPassword = "repl-2m8xv4"
)

// Settings are configuration values by dotted path, such as
// "postgresql.parameters.work_mem".
type Settings map[string]any

func (h *Host) postgresAddress() string { return net.JoinHostPort(h.IP, "5432") }
func (h *Host) restAddress() string     { return net.JoinHostPort(h.IP, "8008") }

// WALDir is where pg_wal points with Options.SeparateWAL.
func (l *Lab) WALDir() string { return filepath.Join(l.WALVolume, "pg_wal") }

// WatchdogDevice is what the nodes take for their watchdog. It is absent until a test makes it.
func (l *Lab) WatchdogDevice() string { return filepath.Join(l.Home, "watchdog") }

// WriteConfig writes the node's config file at path, with changes on top.
func (h *Host) WriteConfig(path string, changes Settings) error {
	return h.writeYAML(path, h.config(changes))
}

func (h *Host) writeYAML(path string, document map[string]any) error {
	text, err := yaml.Marshal(document)
	if err != nil {
		return err
	}
	return errors.Join(h.hideWatchdogs(context.Background()), os.WriteFile(h.Path(path), text, 0o644))
}

func (h *Host) config(changes Settings) map[string]any {
	l := h.lab
	var etcd []string
	for _, member := range l.etcdHosts() {
		etcd = append(etcd, member.etcdAddress())
	}
	initdb := []any{map[string]string{"encoding": "UTF8"}}
	if l.options.SmallSegments {
		initdb = append(initdb, map[string]string{"wal-segsize": "1"})
	}
	settings := Settings{
		"name":                    h.Name,
		"scope":                   Scope,
		"etcd3.hosts":             etcd,
		"restapi.listen":          h.restAddress(),
		"restapi.connect_address": h.restAddress(),
		// The hosts share the machine's /dev, and its watchdog would reset the machine.
		"watchdog.device": l.WatchdogDevice(),
		// Patroni takes an empty section for a missing one.
		"bootstrap.dcs.postgresql.use_slots": true,

		"postgresql.listen":                              "0.0.0.0:5432",
		"postgresql.connect_address":                     h.postgresAddress(),
		"postgresql.data_dir":                            l.DataDir,
		"postgresql.bin_dir":                             l.BinDir,
		"postgresql.pg_hba":                              HBA("host"),
		"postgresql.authentication.superuser.username":   Superuser,
		"postgresql.authentication.superuser.password":   SuperuserPassword,
		"postgresql.authentication.replication.username": Replicator,
		"postgresql.authentication.replication.password": ReplicationPassword,
		"postgresql.parameters.unix_socket_directories":  l.Home,
		"postgresql.parameters.log_line_prefix":          postgresPrefix + "%p] ",
	}
	if l.options.SeparateWAL {
		walDir := map[string]string{"waldir": l.WALDir()}
		initdb = append(initdb, walDir)
		settings["postgresql.basebackup"] = []any{walDir}
	}
	settings["bootstrap.initdb"] = initdb
	for path, value := range l.options.Dynamic {
		settings["bootstrap.dcs."+path] = value
	}
	return settings.With(l.tlsSettings()).With(l.options.Local).With(changes).nested()
}

// HBA returns the nodes' pg_hba rules, for remote connections of the given type.
func HBA(remote string) []string {
	return []string{
		"local all all scram-sha-256",
		"local replication all scram-sha-256",
		remote + " all all all scram-sha-256",
		remote + " replication all all scram-sha-256",
	}
}

// With returns a copy with changes on top.
func (s Settings) With(changes Settings) Settings {
	merged := Settings{}
	maps.Copy(merged, s)
	maps.Copy(merged, changes)
	return merged
}

func (s Settings) nested() map[string]any {
	root := map[string]any{}
	for _, path := range slices.Sorted(maps.Keys(s)) {
		section, keys := root, strings.Split(path, ".")
		for _, key := range keys[:len(keys)-1] {
			child, ok := section[key].(map[string]any)
			if !ok {
				child = map[string]any{}
				section[key] = child
			}
			section = child
		}
		section[keys[len(keys)-1]] = s[path]
	}
	return root
}
