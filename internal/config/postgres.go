package config

import (
	"cmp"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// PostgreSQL returns the postgresql section: local over dynamic over defaults.
func (l *Local) PostgreSQL(d *Dynamic) PostgreSQL {
	var dynamic *node
	if d != nil {
		dynamic = d.root
	}
	// Both sections were checked when they were read.
	p := new(reader).postgres(l.host, l.postgres, dynamic)
	p.Name, p.Scope = l.Name, l.Scope
	p.UseSlots = l.Settings(d).UseSlots
	if l.Settings(d).Mode != cluster.SyncOff {
		delete(p.Parameters, "synchronous_standby_names")
		for _, own := range p.byRole {
			delete(own.parameters, "synchronous_standby_names")
		}
	}
	return p
}

// checkPostgres reports what is wrong with a local postgresql section, or with a dynamic configuration.
func (r *reader) checkPostgres(local, dynamic *node) {
	r.boolean(local.get("use_pg_rewind"), true)
	r.postgres(PostgreSQL{}, local, dynamic)
}

// postgresHost reads the keys that only the local file can give. Its ConnURL
// and ProxyURL are bare addresses.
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
	if proxy := n.get("proxy_address"); proxy != nil {
		p.ProxyURL = hostPort(r.address(proxy, r.text(proxy, ""), p.Port))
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
		Password: r.password(n),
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
func (r *reader) postgres(p PostgreSQL, local, dynamic *node) PostgreSQL {
	shared := dynamic.get("postgresql")
	get := func(key string) *node { return cmp.Or(local.get(key), shared.get(key)) }
	p.BinDir = r.path(get("bin_dir"), "")
	p.Database = cmp.Or(r.text(get("database"), ""), "postgres")
	p.ConnURL = (&url.URL{Scheme: "postgres", Host: p.ConnURL, Path: "/" + p.Database}).String()
	if p.ProxyURL != "" {
		p.ProxyURL = (&url.URL{Scheme: "postgres", Host: p.ProxyURL, Path: "/" + p.Database}).String()
	}
	p.BinNames = map[string]string{}
	for _, program := range r.section(get("bin_name")).keys() {
		p.BinNames[program] = r.text(get("bin_name").get(program), program)
	}
	p.BaseName, p.CustomConf = cmp.Or(r.text(get("config_base_name"), ""), "postgresql"), r.text(get("custom_conf"), "")
	if p.BaseName != filepath.Base(p.BaseName) {
		r.fail(get("config_base_name"), "must be a file name without its ending, such as postgresql")
	}
	p.UseUnixSocketRepl = r.boolean(get("use_unix_socket_repl"), false)
	p.CtlTimeout = r.seconds(get("pg_ctl_timeout"), time.Minute, time.Second)
	p.Callbacks, p.PrePromote, p.BeforeStop = r.callbacks(get("callbacks")), r.command(get("pre_promote")), r.command(get("before_stop"))
	p.Methods = r.methods(cmp.Or(get("create_replica_methods"), get("create_replica_method")), get)
	remote := dynamic.get("standby_cluster")
	p.Remote = Remote{Recovery: r.remoteRecovery(remote), Methods: r.methods(remote.get("create_replica_methods"), get)}
	p.Slots, p.IgnoredSlots = r.permanentSlots(dynamic), r.ignoredSlots(dynamic.get("ignore_slots"))
	for _, role := range []*Role{&p.Superuser, &p.Replication, &p.Rewind} {
		*role = role.with("krbsrvname", r.text(get("krbsrvname"), ""))
	}
	p.UseUnixSocket = r.boolean(get("use_unix_socket"), false)
	p.HBA, p.Ident = r.rules(get("pg_hba")), r.rules(get("pg_ident"))
	p.BasebackupArgs = r.options(get("basebackup"), r.discard,
		"pgdata format wal-method xlog-method gzip version dbname host port username password no-sync")
	p.RewindArgs = r.options(get("rewind"), r.discard, "target-pgdata source-pgdata source-server write-recovery-conf dry-run version help")
	p.RemoveOnRewindFailure = r.boolean(get("remove_data_directory_on_rewind_failure"), false)
	p.RemoveOnDivergedTimelines = r.boolean(get("remove_data_directory_on_diverged_timelines"), false)

	r.allParameters(&p, local, shared)
	return p
}

// rules returns nil for an empty list, which as in Patroni leaves the file alone rather than lock everyone out.
func (r *reader) rules(n *node) []string {
	lines := r.list(n)
	for i, line := range lines {
		if line = strings.TrimRight(line, "\r\n"); strings.ContainsAny(line, "\r\n") || strings.HasSuffix(line, `\`) {
			r.fail(n, "entry %d is not one whole line; give each line as an entry of its own", i+1)
		}
		lines[i] = line
	}
	if len(lines) == 0 {
		return nil
	}
	return lines
}
