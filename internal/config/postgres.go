package config

import (
	"cmp"
	"maps"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// PostgreSQL returns the postgresql section: local over dynamic over defaults.
func (l *Local) PostgreSQL(d *Dynamic) PostgreSQL {
	var shared *node
	if d != nil {
		shared = d.postgres
	}
	// Both sections were checked when they were read.
	p := new(reader).postgres(l.host, l.postgres, shared)
	p.Name, p.Scope = l.Name, l.Scope
	if l.Settings(d).Mode != cluster.SyncOff {
		delete(p.Parameters, "synchronous_standby_names")
	}
	return p
}

// checkPostgres reports what is wrong with a local or dynamic postgresql section.
func (r *reader) checkPostgres(n *node, dynamic bool) {
	r.boolean(n.get("use_pg_rewind"), true)
	if dynamic {
		r.postgres(PostgreSQL{}, nil, n)
	} else {
		r.postgres(PostgreSQL{}, n, nil)
	}
}

// postgresHost reads the keys that only the local file can give. Its ConnURL
// is the bare address.
func (r *reader) postgresHost(root *node) PostgreSQL {
	var p PostgreSQL
	n := root.get("postgresql")
	if listen := r.require(root, "postgresql.listen", "the host:port for PostgreSQL, such as 10.0.0.1:5432"); listen != nil {
		addresses := strings.Split(r.text(listen, ""), ",")
		_, p.Port = r.address(listen, addresses[len(addresses)-1], 5432)
		for _, address := range addresses {
			host, port := r.address(listen, address, p.Port)
			if port != p.Port {
				r.fail(listen, "PostgreSQL listens on one port; write host,host:port")
			}
			p.ListenAddresses = append(p.ListenAddresses, cmp.Or(host, "*"))
		}
		p.ConnURL = r.published(n, p.ListenAddresses[0], p.Port)
	}
	p.DataDir = r.path(r.require(root, "postgresql.data_dir", "PostgreSQL's data directory"), "")
	p.ConfigDir = r.path(n.get("config_dir"), p.DataDir)
	home, _ := os.UserHomeDir() // with none, the file goes in the working directory
	p.PGPass = r.path(n.get("pgpass"), filepath.Join(home, "pgpass"))

	roles, rewindKey := "postgresql.authentication.", "rewind"
	if n.get("authentication") == nil && n.get("replication") != nil {
		roles, rewindKey = "postgresql.", "pg_rewind"
	}
	p.Superuser = r.role(root, roles+"superuser")
	p.Replication = r.role(root, roles+"replication")
	p.Rewind = p.Superuser
	if len(root.get(strings.Split(roles+rewindKey, ".")...).keys()) > 0 {
		p.Rewind = r.role(root, roles+rewindKey)
	}
	return p
}

// path returns an absolute path, or nothing if neither n nor fallback gives one.
func (r *reader) path(n *node, fallback string) string {
	path := cmp.Or(r.text(n, ""), fallback)
	if path == "" {
		return ""
	}
	absolute, err := filepath.Abs(path)
	if err != nil && n != nil {
		r.fail(n, "%v; give an absolute path", err)
	}
	return absolute
}

func (r *reader) role(root *node, path string) Role {
	n := root.get(strings.Split(path, ".")...)
	role := Role{
		Username: r.text(r.require(root, path+".username", "the name of that database role"), ""),
		Password: r.text(n.get("password"), ""),
	}
	for _, key := range strings.Fields(roleOptions) {
		role = role.with(key, r.text(n.get(key), ""))
	}
	return role
}

func (role Role) with(option, value string) Role {
	if value != "" {
		options := map[string]string{option: value}
		maps.Copy(options, role.Options)
		role.Options = options
	}
	return role
}

// postgres completes p with the keys that either section can give.
func (r *reader) postgres(p PostgreSQL, local, shared *node) PostgreSQL {
	get := func(key string) *node { return cmp.Or(local.get(key), shared.get(key)) }
	p.BinDir = r.path(get("bin_dir"), "")
	p.Database = cmp.Or(r.text(get("database"), ""), "postgres")
	p.ConnURL = (&url.URL{Scheme: "postgres", Host: p.ConnURL, Path: "/" + p.Database}).String()
	for _, role := range []*Role{&p.Superuser, &p.Replication, &p.Rewind} {
		*role = role.with("krbsrvname", r.text(get("krbsrvname"), ""))
	}
	p.UseUnixSocket = r.boolean(get("use_unix_socket"), false)
	p.HBA, p.Ident = r.list(get("pg_hba")), r.list(get("pg_ident"))
	// As in Patroni, an empty list leaves the file alone rather than lock everyone out.
	if len(p.HBA) == 0 {
		p.HBA = nil
	}
	p.BasebackupArgs = r.options(get("basebackup"),
		strings.Fields("pgdata format wal-method xlog-method gzip version dbname host port username password no-sync")...)
	p.RewindArgs = r.options(get("rewind"),
		strings.Fields("target-pgdata source-pgdata source-server write-recovery-conf dry-run version help")...)
	p.RemoveOnRewindFailure = r.boolean(get("remove_data_directory_on_rewind_failure"), false)
	p.RemoveOnDivergedTimelines = r.boolean(get("remove_data_directory_on_diverged_timelines"), false)

	p.Parameters, p.ClusterWide = map[string]string{}, map[string]string{}
	recovery := map[string]string{}
	sharedParameters := r.parameters(shared.get("parameters"))
	for name, rule := range clusterWide {
		p.ClusterWide[name] = r.clusterWideValue(sharedParameters[name], rule)
	}
	p.Parameters["wal_keep_size"] = r.walKeepSize(sharedParameters)
	take := func(parameters map[string]*node, isLocal bool) {
		for _, name := range (&node{fields: parameters}).keys() {
			n := parameters[name]
			_, wide := clusterWide[name]
			switch {
			case wide || listed("wal_keep_size wal_keep_segments", name):
				if isLocal {
					r.warn(n, "has no effect in the local configuration; it belongs in the dynamic one")
				}
			case managed(name):
				r.warn(n, "ignored, because pgbaton sets it")
			case listed(recoveryParameters, name):
				recovery[name] = r.setting(n)
			default:
				p.Parameters[name] = r.setting(n)
			}
		}
	}
	take(sharedParameters, false)
	take(r.parameters(local.get("parameters")), true)
	p.Recovery = map[string]string{}
	for name, n := range r.parameters(get("recovery_conf")) {
		if !managed(name) {
			p.Recovery[name] = r.setting(n)
		}
	}
	maps.Copy(p.Recovery, recovery)
	return p
}

const recoveryParameters = "restore_command archive_cleanup_command recovery_end_command recovery_min_apply_delay promote_trigger_file"

// managed reports whether a parameter is derived from other settings or from the cluster's state.
func managed(name string) bool {
	return strings.HasPrefix(name, "recovery_target") ||
		listed("listen_addresses port cluster_name primary_conninfo primary_slot_name standby_mode", name)
}

var parameterName = regexp.MustCompile(`^[a-z_][a-z0-9_$]*(\.[a-z_][a-z0-9_$]*)*$`)

// parameters returns a section's values by lower-case name.
func (r *reader) parameters(n *node) map[string]*node {
	parameters := map[string]*node{}
	for _, key := range r.section(n).keys() {
		name := strings.ToLower(key)
		if !parameterName.MatchString(name) {
			r.fail(n.get(key), "not the name of a PostgreSQL parameter; use letters, digits, underscores and dots")
		}
		parameters[name] = n.get(key)
	}
	return parameters
}

// A wideRule gives a cluster-wide parameter's default, and either the words
// that it may be or its minimum.
type wideRule struct {
	fallback, choices string
	least             float64
}

var clusterWide = map[string]wideRule{
	"max_connections":           {fallback: "100", least: 25},
	"max_wal_senders":           {fallback: "10", least: 3},
	"max_replication_slots":     {fallback: "10", least: 4},
	"max_worker_processes":      {fallback: "8", least: 2},
	"max_locks_per_transaction": {fallback: "64", least: 32},
	"max_prepared_transactions": {fallback: "0"},
	"wal_level":                 {fallback: "replica", choices: "replica logical"},
	"hot_standby":               {fallback: "on", choices: "on"},
	"wal_log_hints":             {fallback: "on", choices: "on off"},
	"track_commit_timestamp":    {fallback: "off", choices: "on off"},
}

func (r *reader) clusterWideValue(n *node, rule wideRule) string {
	if n == nil {
		return rule.fallback
	}
	text := strings.ToLower(r.setting(n))
	if rule.choices == "" {
		if f, ok := parseNumber(text, noUnits); ok && f >= rule.least && f <= math.MaxInt32 {
			return strconv.Itoa(int(f))
		}
		r.warn(n, "%q is not a number of at least %g; using %s", n.text, rule.least, rule.fallback)
		return rule.fallback
	}
	if on, ok := parseBool(text); ok {
		text = r.setting(&node{scalar: on})
	} else if text == "hot_standby" {
		text = "replica"
	}
	if !listed(rule.choices, text) {
		r.warn(n, "%q is not one of: %s; using %s", n.text, rule.choices, rule.fallback)
		return rule.fallback
	}
	return text
}

func (r *reader) walKeepSize(parameters map[string]*node) string {
	const fallback, segmentMB = "128MB", 16
	n, units, scale := parameters["wal_keep_size"], mbUnits, 1.0
	if n == nil {
		n, units, scale = parameters["wal_keep_segments"], noUnits, segmentMB
	}
	if n == nil {
		return fallback
	}
	size, ok := parseNumber(r.setting(n), units)
	if size *= scale; !ok || size < segmentMB || size > math.MaxInt32 {
		r.warn(n, "%q is not a size of at least 16MB; using %s", n.text, fallback)
		return fallback
	}
	return strconv.Itoa(int(size)) + "MB"
}
