package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// A keySet lists the keys of one section by what pgbaton does with them.
type keySet struct {
	// used keys are acted on.
	used string
	// moot keys tune something that pgbaton does not have, or always does.
	moot string
	// ignored keys get a warning.
	ignored string
	// refused keys matter for security or data, so going without is an error.
	refused string
	// open sections also take keys of the user's own.
	open bool
}

const (
	passwordKeys = "username password password_file"
	roleOptions  = "sslmode sslcert sslkey sslpassword sslrootcert sslcrl sslcrldir gssencmode channel_binding sslnegotiation"
	otherStores  = "etcd consul zookeeper exhibitor kubernetes raft"
	programs     = "pg_ctl initdb pg_controldata pg_basebackup postgres pg_isready pg_rewind"

	dynamicUsed = "ttl loop_wait retry_timeout maximum_lag_on_failover primary_start_timeout master_start_timeout " +
		"synchronous_mode synchronous_mode_strict synchronous_node_count synchronous_subscriptions pause member_slots_ttl " +
		"failover_timeout primary_hang_timeout standby_stall_timeout " +
		"maximum_lag_on_syncnode max_timelines_history primary_stop_timeout master_stop_timeout " +
		"primary_race_backoff failsafe_mode ignore_slots standby_cluster slots permanent_slots permanent_replication_slots"
	dynamicMoot = "check_timeline"

	// The postgresql keys that only the local file can give, and those that /config can too.
	postgresHost = "listen connect_address proxy_address data_dir config_dir pgpass authentication superuser replication pg_rewind"
	postgresUsed = "bin_dir database krbsrvname use_unix_socket parameters recovery_conf pg_hba pg_ident use_pg_rewind rewind " +
		"basebackup remove_data_directory_on_rewind_failure remove_data_directory_on_diverged_timelines " +
		"use_unix_socket_repl pg_ctl_timeout callbacks pre_promote before_stop create_replica_methods create_replica_method bin_name " +
		"custom_conf config_base_name parameters_primary parameters_replica parameters_standby_leader " +
		"pg_hba_primary pg_hba_replica pg_hba_standby_leader pg_ident_primary pg_ident_replica pg_ident_standby_leader"
	callbackKeys = "on_start on_stop on_restart on_reload on_role_change"

	dynamicSection = "bootstrap.dcs"
)

// sections is every key of Patroni's configuration, by the path of its section.
var sections = map[string]keySet{
	"": {
		used:    "name scope namespace log bootstrap etcd3 restapi ctl postgresql watchdog tags pgbouncer",
		moot:    "thread_pool_size thread_stack_size",
		ignored: dynamicUsed + " " + dynamicMoot,
		refused: "citus " + otherStores,
	},
	"log": {
		used: "level type format dateformat static_fields max_queue_size dir mode file_num file_size loggers",
		moot: "traceback_level deduplicate_heartbeat_logs",
	},
	"bootstrap": {used: "dcs initdb pg_hba method post_bootstrap post_init", ignored: "users"},
	"etcd3":     {used: "proxy url hosts host port srv srv_suffix protocol use_proxies cacert cert key " + passwordKeys},
	"restapi": {
		used: "listen connect_address authentication auth certfile keyfile keyfile_password cafile ciphers verify_client " +
			"allowlist allowlist_include_members http_extra_headers https_extra_headers server_tokens",
		moot: "request_queue_size thread_pool_size",
	},
	"restapi.authentication": {used: passwordKeys},
	"ctl":                    {used: "authentication auth insecure cacert certfile keyfile keyfile_password"},
	"ctl.authentication":     {used: passwordKeys},
	"watchdog":               {used: "mode device safety_margin"},
	"pgbouncer":              {used: "addresses databases routes pause_timeout tls cacert cert key " + passwordKeys},
	"tags": {
		used: "nofailover failover_priority nosync sync_priority noloadbalance clonefrom replicatefrom nostream", open: true,
	},
	"postgresql":                            {used: "name " + postgresHost + " " + postgresUsed, ignored: "use_slots"},
	"postgresql.callbacks":                  {used: callbackKeys},
	"postgresql.bin_name":                   {used: programs},
	"postgresql.authentication":             {used: "superuser replication rewind"},
	"postgresql.authentication.superuser":   {used: passwordKeys + " " + roleOptions},
	"postgresql.authentication.replication": {used: passwordKeys + " " + roleOptions},
	"postgresql.authentication.rewind":      {used: passwordKeys + " " + roleOptions},
	"postgresql.superuser":                  {used: passwordKeys + " " + roleOptions},
	"postgresql.replication":                {used: passwordKeys + " " + roleOptions},
	"postgresql.pg_rewind":                  {used: passwordKeys + " " + roleOptions},

	dynamicSection:                           {used: "postgresql " + dynamicUsed, moot: dynamicMoot},
	dynamicSection + ".postgresql":           {used: "use_slots " + postgresUsed, ignored: postgresHost},
	dynamicSection + ".postgresql.callbacks": {used: callbackKeys},
	dynamicSection + ".postgresql.bin_name":  {used: programs},
	dynamicSection + ".standby_cluster": {
		used: "host port primary_slot_name create_replica_methods restore_command archive_cleanup_command recovery_min_apply_delay",
	},
}

func listed(words, word string) bool { return slices.Contains(strings.Fields(words), word) }

func (s keySet) all() []string {
	return strings.Fields(s.used + " " + s.moot + " " + s.ignored + " " + s.refused)
}

// asksFor reports whether a value turns anything on.
func asksFor(n *node) bool {
	if n.scalar == nil {
		return len(n.keys()) > 0 || slices.ContainsFunc(n.items, asksFor)
	}
	on, isBool := parseBool(n.text)
	return n.text != "" && (on || !isBool)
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
		case listed(set.used, key) && value.scalar == "" && blankIsUnset(section, key):
			delete(n.fields, key)
		case listed(set.used, key):
			if _, nested := sections[join(section, key)]; nested {
				r.checkKeys(n.get(key), join(section, key))
			}
		case listed(set.moot, key), value.null() && slices.Contains(set.all(), key), isMethod(n, section, key):
		case listed(set.refused, key):
			r.refuse(key, value)
		case !listed(set.ignored, key):
			r.unknown(set, key, value)
		case section == "" || key == "use_slots":
			r.warn(value, "has no effect in the local configuration; it belongs in the dynamic one")
		case section == dynamicSection+".postgresql":
			r.warn(value, "has no effect in the dynamic configuration; it belongs in the local one")
		case asksFor(value):
			r.warn(value, "has no effect")
		}
	}
}

// blankIsUnset reports whether an empty text, as templates leave them, stands for no value.
// A local one that can cancel a dynamic setting does not, and neither does a number in /config.
func blankIsUnset(section, key string) bool {
	return section != dynamicSection && (section != "postgresql" || !listed("pre_promote before_stop custom_conf krbsrvname bin_dir", key))
}

// isMethod reports whether a key of the user's own names a way to create data.
// The list that names it may be in the other configuration.
func isMethod(n *node, section, key string) bool {
	if section == "bootstrap" {
		return n.get(key, "command") != nil
	}
	named := func(item *node) bool { return item != nil && item.text == key }
	methods := cmp.Or(n.get("create_replica_methods"), n.get("create_replica_method"), &node{})
	return strings.HasSuffix(section, "postgresql") && (n.get(key, "command") != nil || slices.ContainsFunc(methods.items, named))
}

func (r *reader) refuse(key string, value *node) {
	switch {
	case !asksFor(value):
	case key == "citus":
		r.fail(value, "Citus is not supported; keep Patroni for this cluster")
	default:
		r.fail(value, "this store is not supported; pgbaton needs etcd's v3 API, so configure an etcd3 section instead")
	}
}

func (r *reader) unknown(set keySet, key string, value *node) {
	nearest, misspelt := nearestWord(strings.ToLower(key), set.all())
	switch {
	case value.null() && !misspelt && (listed(set.used, "password") || listed(set.used, "keyfile_password")):
		// In `{password: a,b}`, this key is the rest of the password.
		r.warn(&node{source: value.source}, "a word with no value stands among the credentials, and is ignored; "+
			"put a space after each colon, and quote a password that holds punctuation")
	case misspelt && !r.lenient:
		r.fail(value, "unknown key; did you mean %q?", nearest)
	case misspelt:
		r.discard(value, "unknown key; did you mean %q?", nearest)
	case !set.open:
		r.warn(value, "unknown key, ignored; the nearest valid one is %q", nearest)
	}
}
