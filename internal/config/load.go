package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/lazy"
)

// DefaultNamespace is the first part of the keys' path unless another is set.
const DefaultNamespace = "service"

// Load reads an agent's configuration from a file or directory, if path is not
// empty, and from the PATRONI_ variables in environ.
func Load(path string, environ []string) (*Local, error) {
	var r reader
	root, err := r.readSources(path, environ)
	if err != nil {
		return nil, err
	}
	if len(root.fields) == 0 && len(r.errs) == 0 {
		return nil, fmt.Errorf("%s: holds no settings; `pgbaton --generate-sample-config FILE` writes a file to start from", root.source)
	}
	r.checkKeys(root, "")
	name := r.memberName(root)
	r.require(root, "scope", "the name of the cluster")
	l := r.common(root)
	l.Name, l.Log, l.Ctl = name, r.log(root.get("log")), r.ctl(root)
	if len(l.Etcd.Endpoints) == 0 && l.Etcd.SRV == "" {
		r.fail(root, "etcd3.hosts is missing; set it to etcd's addresses, such as 10.0.0.1:2379,10.0.0.2:2379")
	}
	l.REST, l.Watchdog = r.rest(root), r.watchdog(root.get("watchdog"))
	l.host, l.postgres = r.postgresHost(root), root.get("postgresql")
	r.checkPostgres(l.postgres, nil)
	l.Bootstrap, l.PgBouncer = r.bootstrap(root), r.pgbouncer(root)
	l.Tags, l.PublishedTags = r.tags(root.get("tags"))
	return r.finish(l)
}

// LoadClient reads what a command-line client needs. Every section is optional,
// and those that only an agent reads are not checked.
func LoadClient(path string, environ []string) (*Local, error) {
	var r reader
	root, err := r.readSources(path, environ)
	if err != nil {
		return nil, err
	}
	for _, key := range strings.Fields("bootstrap postgresql watchdog tags log pgbouncer") {
		delete(root.fields, key)
	}
	r.checkKeys(root, "")
	l := r.common(root)
	// Most commands call no member, and work without the files for doing so.
	r.unreadable = new(reader)
	l.Ctl = r.ctl(root)
	l.Ctl.Unreadable = r.unreadable.err()
	return r.finish(l)
}

// common reads what agents and clients read alike.
func (r *reader) common(root *node) *Local {
	return &Local{
		Name:      r.text(root.get("name"), ""),
		Scope:     r.text(root.get("scope"), ""),
		Namespace: r.text(root.get("namespace"), DefaultNamespace),
		Etcd:      r.etcd(root.get("etcd3")),
	}
}

func (r *reader) finish(l *Local) (*Local, error) {
	if err := r.err(); err != nil {
		return nil, err
	}
	l.Warnings = r.warnings
	return l, nil
}

// longestName is what PostgreSQL keeps of a name.
const longestName = 63

// PostgreSQL cuts or rewrites any other application_name, and would then never
// count the member as a synchronous standby.
var validName = lazy.Regexp(`^[ -.0-~]+$`)

func (r *reader) memberName(root *node) string {
	n := cmp.Or(root.get("name"), root.get("postgresql", "name"))
	if n == nil {
		r.require(root, "name", "a name that no other member has")
		return ""
	}
	name := r.text(n, "")
	if !validName().MatchString(name) || len(name) > longestName || name == "*" || strings.EqualFold(name, cluster.Placeholder) || strings.Contains(name, ",") {
		r.fail(n, "%q cannot name a standby; use 1 to 63 printable ASCII characters, with no slash or comma", name)
	}
	return name
}

func (r *reader) watchdog(n *node) Watchdog {
	w := Watchdog{Device: r.text(n.get("device"), "/dev/watchdog"), SafetyMargin: r.integer(n.get("safety_margin"), 5)}
	if w.SafetyMargin < -1 {
		r.fail(n.get("safety_margin"), "cannot be below -1; write a number of seconds, or -1 for half of ttl")
	}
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
	if dcs := r.section(n.get("dcs")); dcs != nil {
		r.settings(dcs)
		seed, _ = dcs.plain().(map[string]any) // it is a map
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
		Initdb: r.options(n.get("initdb"), r.fail, "pgdata nosync no-sync pwfile sync-only version"),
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
			if n.get(flag) != nil {
				published[flag] = value <= 0
			}
		}
	}
	priority("nofailover", "failover_priority")
	priority("nosync", "sync_priority")
	if source := n.get("replicatefrom"); source != nil {
		published["replicatefrom"] = r.text(source, "")
	}
	return cluster.ReadTags(published), published
}
