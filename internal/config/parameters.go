package config

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/lazy"
)

func (r *reader) allParameters(p *PostgreSQL, local, shared *node) {
	get := func(key string) *node { return cmp.Or(local.get(key), shared.get(key)) }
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
			switch {
			case IsClusterWide(name):
				if isLocal {
					r.warn(n, "has no effect in the local configuration; it belongs in the dynamic one")
				}
			case IsDerived(name):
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
		if !IsDerived(name) {
			p.Recovery[name] = r.setting(n)
		}
	}
	if len(recovery) > 0 {
		if len(p.Recovery) > 0 {
			r.warn(get("recovery_conf"), "ignored, because parameters has recovery settings too; keep them all in one of the two")
		}
		p.Recovery = recovery
	}

	p.byRole = map[cluster.Role]roleSettings{}
	for _, role := range []cluster.Role{cluster.RolePrimary, cluster.RoleReplica, cluster.RoleStandbyLeader} {
		suffix := "_" + string(role)
		own := roleSettings{parameters: map[string]string{}, hba: r.rules(get("pg_hba" + suffix)), ident: r.rules(get("pg_ident" + suffix))}
		for name, n := range r.parameters(get("parameters" + suffix)) {
			if IsClusterWide(name) || IsDerived(name) || listed(recoveryParameters, name) {
				r.discard(n, "cannot differ by role")
			} else {
				own.parameters[name] = r.setting(n)
			}
		}
		p.byRole[role] = own
	}
}

const recoveryParameters = "restore_command archive_cleanup_command recovery_end_command recovery_min_apply_delay promote_trigger_file"

// IsClusterWide reports whether a parameter counts only in the dynamic configuration.
func IsClusterWide(name string) bool {
	_, wide := clusterWide[name]
	return wide || listed("wal_keep_size wal_keep_segments", name)
}

// IsDerived reports whether a parameter follows from other settings or from the cluster's state.
func IsDerived(name string) bool {
	return strings.HasPrefix(name, "recovery_target") ||
		listed("listen_addresses port cluster_name primary_conninfo primary_slot_name standby_mode", name)
}

var parameterName = lazy.Regexp(`^[a-z_][a-z0-9_$]*(\.[a-z_][a-z0-9_$]*)*$`)

// parameters returns a section's values by lower-case name.
func (r *reader) parameters(n *node) map[string]*node {
	parameters := map[string]*node{}
	for _, key := range r.section(n).keys() {
		name := strings.ToLower(key)
		if !parameterName().MatchString(name) {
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
		r.discard(n, "%q is not a number of at least %g", n.text, rule.least)
		return rule.fallback
	}
	if on, ok := parseBool(text); ok {
		text = r.setting(&node{scalar: on})
	} else if text == "hot_standby" {
		text = "replica"
	}
	if !listed(rule.choices, text) {
		r.discard(n, "%q is not one of: %s", n.text, rule.choices)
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
		r.discard(n, "%q is not a size of at least 16MB", n.text)
		return fallback
	}
	return strconv.Itoa(int(size)) + "MB"
}
