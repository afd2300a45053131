package config

import (
	"maps"
	"slices"
	"strings"
)

// A keySet lists the keys of one section by what pgbaton does with them.
type keySet struct {
	// used keys are acted on.
	used string
	// ignored keys are harmless to go without, and get a warning.
	ignored string
	// refused keys matter for security or data, so going without is an error.
	refused string
	// open sections also take keys of the user's own.
	open bool
}

const (
	openRoleOptions = "sslmode sslcert sslkey sslrootcert sslcrl sslcrldir gssencmode channel_binding sslnegotiation"
	roleOptions     = openRoleOptions + " sslpassword"
	otherStores     = "etcd consul zookeeper exhibitor kubernetes raft"

	dynamicUsed = "ttl loop_wait retry_timeout maximum_lag_on_failover primary_start_timeout master_start_timeout " +
		"synchronous_mode synchronous_mode_strict synchronous_node_count pause member_slots_ttl " +
		"failover_timeout primary_hang_timeout standby_stall_timeout"
	dynamicIgnored = "maximum_lag_on_syncnode max_timelines_history primary_stop_timeout master_stop_timeout " +
		"primary_race_backoff failsafe_mode check_timeline ignore_slots"
	dynamicRefused = "standby_cluster slots permanent_slots permanent_replication_slots"

	// The postgresql keys that only the local file can give, and those that /config can too.
	postgresHost = "listen connect_address data_dir config_dir pgpass authentication superuser replication pg_rewind"
	postgresUsed = "bin_dir database krbsrvname use_unix_socket parameters recovery_conf pg_hba pg_ident use_pg_rewind rewind " +
		"basebackup remove_data_directory_on_rewind_failure remove_data_directory_on_diverged_timelines"
	postgresIgnored = "proxy_address use_unix_socket_repl pg_ctl_timeout"
	postgresRefused = "callbacks pre_promote before_stop create_replica_methods create_replica_method bin_name " +
		"custom_conf config_base_name parameters_primary parameters_replica parameters_standby_leader " +
		"pg_hba_primary pg_hba_replica pg_hba_standby_leader pg_ident_primary pg_ident_replica pg_ident_standby_leader"

	dynamicSection = "bootstrap.dcs"
)

// sections is every key of Patroni's configuration, by the path of its section.
var sections = map[string]keySet{
	"": {
		used:    "name scope namespace log bootstrap etcd3 restapi ctl postgresql watchdog tags",
		ignored: "thread_pool_size thread_stack_size " + dynamicUsed + " " + dynamicIgnored + " " + dynamicRefused,
		refused: "citus " + otherStores,
	},
	"log": {
		used:    "level type",
		ignored: "traceback_level format dateformat static_fields max_queue_size dir mode file_num file_size loggers deduplicate_heartbeat_logs",
	},
	"bootstrap": {used: "dcs initdb pg_hba", ignored: "users", refused: "method post_bootstrap post_init"},
	"etcd3":     {used: "proxy url hosts host port protocol use_proxies username password cacert cert key", ignored: "srv_suffix", refused: "srv"},
	"restapi": {
		used:    "listen connect_address authentication auth",
		ignored: "http_extra_headers https_extra_headers request_queue_size thread_pool_size server_tokens",
		refused: "certfile keyfile keyfile_password cafile ciphers verify_client allowlist allowlist_include_members",
	},
	"restapi.authentication": {used: "username password"},
	"ctl":                    {used: "authentication auth", ignored: "insecure", refused: "cacert certfile keyfile keyfile_password"},
	"ctl.authentication":     {used: "username password"},
	"watchdog":               {ignored: "device safety_margin", refused: "mode"},
	"tags": {
		used: "nofailover failover_priority nosync sync_priority noloadbalance", ignored: "clonefrom",
		refused: "replicatefrom nostream", open: true,
	},
	"postgresql": {
		used: "name " + postgresHost + " " + postgresUsed, ignored: "use_slots " + postgresIgnored, refused: postgresRefused,
	},
	"postgresql.authentication":           {used: "superuser replication rewind"},
	"postgresql.authentication.superuser": {used: "username password " + roleOptions},
	// PostgreSQL logs primary_conninfo, where a key's passphrase would have to go.
	"postgresql.authentication.replication": {used: "username password " + openRoleOptions, refused: "sslpassword"},
	"postgresql.authentication.rewind":      {used: "username password " + roleOptions},
	dynamicSection:                          {used: "postgresql " + dynamicUsed, ignored: dynamicIgnored, refused: dynamicRefused},
	dynamicSection + ".postgresql": {
		used: "use_slots " + postgresUsed, ignored: postgresHost + " " + postgresIgnored, refused: postgresRefused,
	},
}

// tolerated are the values of refused keys that ask for nothing that pgbaton lacks.
var tolerated = map[string]string{
	"method":                 "initdb",
	"verify_client":          "none",
	"mode":                   "automatic auto",
	"create_replica_methods": "basebackup",
	"create_replica_method":  "basebackup",
	"config_base_name":       "postgresql",
}

func listed(words, word string) bool { return slices.Contains(strings.Fields(words), word) }

func (s keySet) all() []string { return strings.Fields(s.used + " " + s.ignored + " " + s.refused) }

// asksFor reports whether the value of a key turns anything on.
func asksFor(key string, n *node) bool {
	if n.scalar == nil {
		return len(n.keys()) > 0 || slices.ContainsFunc(n.items, func(item *node) bool { return asksFor(key, item) })
	}
	on, isBool := parseBool(n.text)
	return n.text != "" && (on || !isBool) && !listed(tolerated[key], strings.ToLower(n.text))
}

// checkKeys accounts for every key of a section and of the sections within it.
func (r *reader) checkKeys(n *node, section string) {
	if r.section(n) == nil {
		return
	}
	set := sections[section]
	for _, key := range slices.Sorted(maps.Keys(n.fields)) {
		value := n.fields[key]
		switch {
		case listed(set.used, key):
			if _, nested := sections[join(section, key)]; nested {
				r.checkKeys(n.get(key), join(section, key))
			}
		case value.null() && slices.Contains(set.all(), key):
		case listed(set.refused, key):
			r.refuse(section, key, value)
		case !listed(set.ignored, key):
			r.unknown(set, key, value)
		case section == "" && slices.Contains(sections[dynamicSection].all(), key), key == "use_slots":
			r.warn(value, "has no effect in the local configuration; it belongs in the dynamic one")
		case asksFor(key, value):
			r.warn(value, "has no effect in this release")
		}
	}
}

func (r *reader) refuse(section, key string, value *node) {
	switch {
	case section == "watchdog" && strings.HasPrefix(strings.ToLower(value.text), "auto"):
		r.warn(value, "no watchdog device is used; pgbaton's guard process stops a primary that has lost its authority")
	case !asksFor(key, value):
	case section == "" && listed(otherStores, key):
		r.fail(value, "this store is not supported; pgbaton needs etcd's v3 API, so configure an etcd3 section instead")
	default:
		r.refused = append(r.refused, value.place()+
			": not supported by this release, and unsafe to ignore; remove it if you can do without it")
	}
}

func (r *reader) unknown(set keySet, key string, value *node) {
	const longestKey = 64
	spelt := strings.ToLower(key[:min(len(key), longestKey)])
	nearest := slices.MinFunc(set.all(), func(a, b string) int { return distance(spelt, a) - distance(spelt, b) })
	misspelt := distance(spelt, nearest) <= min(2, (len(nearest)+1)/4)
	switch {
	case misspelt && !r.lenient:
		r.fail(value, "unknown key; did you mean %q?", nearest)
	case misspelt || !set.open:
		r.warn(value, "unknown key, ignored; the nearest valid one is %q", nearest)
	}
}

// distance counts the insertions, deletions, changes and swaps that turn a into b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				d[i][j] = 1 + min(d[i-2][j-2], d[i-1][j], d[i][j-1])
			default:
				d[i][j] = 1 + min(d[i-1][j-1], d[i-1][j], d[i][j-1])
			}
		}
	}
	return d[len(a)][len(b)]
}
