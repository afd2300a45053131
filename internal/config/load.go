package config

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// DefaultNamespace is the first part of the keys' path unless another is set.
const DefaultNamespace = "service"

// Load reads an agent's configuration from a file or directory, if path is not
// empty, and from the PATRONI_ variables in environ.
func Load(path string, environ []string) (*Local, error) {
	root, err := readSources(path, environ)
	if err != nil {
		return nil, err
	}
	var r reader
	r.checkKeys(root, "")
	if r.err != nil {
		return nil, r.err
	}
	name := r.memberName(root)
	r.require(root, "scope", "the name of the cluster")
	l := r.common(root)
	l.Name = name
	if len(l.Etcd.Endpoints) == 0 && l.Etcd.SRV == "" {
		r.require(root, "etcd3.hosts", "etcd's addresses, such as 10.0.0.1:2379,10.0.0.2:2379")
	}
	l.REST, l.Watchdog = r.rest(root), r.watchdog(root.get("watchdog"))
	l.host, l.postgres = r.postgresHost(root), root.get("postgresql")
	r.checkPostgres(l.postgres, nil)
	l.Bootstrap = r.bootstrap(root)
	l.Tags, l.PublishedTags = r.tags(root.get("tags"))
	l.Warnings = r.warnings
	if r.err != nil {
		return nil, r.err
	}
	return l, nil
}

// LoadClient reads what a command-line client needs. Every section is optional,
// and those that only an agent reads are not checked.
func LoadClient(path string, environ []string) (*Local, error) {
	root, err := readSources(path, environ)
	if err != nil {
		return nil, err
	}
	for _, key := range strings.Fields("bootstrap postgresql watchdog tags") {
		delete(root.fields, key)
	}
	var r reader
	r.checkKeys(root, "")
	l := r.common(root)
	l.Warnings = r.warnings
	if r.err != nil {
		return nil, r.err
	}
	return l, nil
}

// common reads what agents and clients both use.
func (r *reader) common(root *node) *Local {
	return &Local{
		Name:      r.text(root.get("name"), ""),
		Scope:     r.text(root.get("scope"), ""),
		Namespace: cmp.Or(r.text(root.get("namespace"), ""), DefaultNamespace),
		Log:       r.log(root.get("log")),
		Etcd:      r.etcd(root.get("etcd3")),
		Ctl:       r.ctl(root),
	}
}

// PostgreSQL cuts or rewrites any other application_name, and would then never
// count the member as a synchronous standby.
var validName = regexp.MustCompile(`^[ -.0-~]{1,63}$`)

func (r *reader) memberName(root *node) string {
	n := cmp.Or(root.get("name"), root.get("postgresql", "name"))
	if n == nil {
		r.require(root, "name", "a name that no other member has")
		return ""
	}
	name := r.text(n, "")
	if !validName.MatchString(name) || name == "*" || strings.EqualFold(name, cluster.Placeholder) || strings.Contains(name, ",") {
		r.fail(n, "%q cannot name a standby; use 1 to 63 printable ASCII characters, with no slash or comma", name)
	}
	return name
}

func (r *reader) log(n *node) Log {
	level := strings.ToUpper(r.text(n.get("level"), "INFO"))
	level = cmp.Or(map[string]string{"WARNING": "WARN", "CRITICAL": "ERROR", "FATAL": "ERROR"}[level], level)
	if !listed("TRACE DEBUG INFO WARN ERROR", level) {
		r.fail(n.get("level"), "%q is not a log level; use DEBUG, INFO, WARNING or ERROR", level)
	}
	format := strings.ToLower(r.text(n.get("type"), "plain"))
	if !listed("plain json", format) {
		r.fail(n.get("type"), "%q is not a log type; use plain or json", format)
	}
	return Log{Level: level, JSON: format == "json"}
}

func (r *reader) watchdog(n *node) Watchdog {
	w := Watchdog{Device: r.text(n.get("device"), "/dev/watchdog"), SafetyMargin: r.integer(n.get("safety_margin"), 5)}
	if on, isBool := parseBool(r.text(n.get("mode"), "")); isBool {
		w.On = on
		return w
	}
	w.On, w.Required = true, strings.HasPrefix(r.choice(n.get("mode"), "automatic", "auto", "required", "require"), "require")
	return w
}

func (r *reader) bootstrap(root *node) *Bootstrap {
	n := root.get("bootstrap")
	if n == nil {
		return nil
	}
	seed := map[string]any{}
	if dcs := n.get("dcs"); dcs != nil {
		r.settings(dcs)
		seed, _ = dcs.plain().(map[string]any) // checkKeys has seen that it is a map
	}
	if seed["synchronous_mode"] == nil {
		seed["synchronous_mode"] = cluster.SyncQuorum
	}
	encoded, err := json.Marshal(seed)
	if err != nil {
		r.fail(n, "cannot be stored as JSON: %v", err)
	}
	return &Bootstrap{
		DCS:    encoded,
		Initdb: r.options(n.get("initdb"), "pgdata", "nosync", "no-sync", "pwfile", "sync-only", "version"),
		HBA:    r.list(n.get("pg_hba")),
		Method: r.bootstrapMethod(n),
		After:  r.command(cmp.Or(n.get("post_bootstrap"), n.get("post_init"))),
	}
}

func (r *reader) tags(n *node) (cluster.Tags, map[string]any) {
	published := map[string]any{}
	for _, key := range n.keys() {
		published[key] = n.get(key).plain()
	}
	// Patroni members take the text "false" as true, so publish real booleans.
	for _, key := range strings.Fields("nofailover nosync noloadbalance clonefrom nostream") {
		if delete(published, key); r.boolean(n.get(key), false) {
			published[key] = true
		}
	}
	priority := func(flag, key string) {
		value := r.integer(n.get(key), 1)
		if n.get(flag) != nil && (published[flag] == true) != (value <= 0) {
			if n.get(key) != nil {
				r.warn(n.get(key), "ignored, because it contradicts %s", flag)
			}
			delete(published, key)
		} else if n.get(key) != nil {
			published[key] = value
		}
	}
	priority("nofailover", "failover_priority")
	priority("nosync", "sync_priority")
	if source := n.get("replicatefrom"); source != nil {
		published["replicatefrom"] = r.text(source, "")
	}
	return cluster.ReadTags(published), published
}
