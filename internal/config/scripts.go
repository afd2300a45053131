package config

import (
	"cmp"
	"slices"

	"github.com/kballard/go-shellquote"
)

// command returns nil if n is absent or blank.
func (r *reader) command(n *node) Command {
	words, err := shellquote.Split(r.text(n, ""))
	if err != nil {
		r.fail(n, "%v; quote its words as for a shell", err)
	}
	if len(words) == 0 {
		return nil
	}
	return words
}

func (r *reader) callbacks(n *node) map[string]Command {
	callbacks := map[string]Command{}
	for _, action := range r.section(n).keys() {
		if listed(callbackKeys, action) {
			callbacks[action] = r.command(n.get(action))
		}
	}
	return callbacks
}

// method reads a method's section. All keys but those withheld become arguments.
func (r *reader) method(name string, n *node, withheld ...string) Method {
	n = r.section(n)
	m := Method{
		Name: name, Command: r.command(n.get("command")), NoParams: r.boolean(n.get("no_params"), false),
		KeepData: r.boolean(n.get("keep_data"), false),
		NoLeader: r.boolean(cmp.Or(n.get("no_leader"), n.get("no_master")), false),
	}
	if m.Command == nil {
		m.Command = Command{name}
	}
	if m.NoParams {
		withheld = append(withheld, "no_params", "keep_data", "no_leader", "no_master")
	}
	for _, key := range n.keys() {
		if key == "command" || slices.Contains(withheld, key) {
			continue
		}
		if n.get(key).scalar == nil {
			r.discard(n.get(key), "a list or a section cannot be passed to a command; give a single value")
			continue
		}
		value := r.text(n.get(key), "")
		if flag, ok := n.get(key).scalar.(bool); ok {
			value = map[bool]string{true: "True", false: "False"}[flag] // scripts written for Patroni expect Python's spelling
		}
		m.Command = append(m.Command, "--"+key+"="+value)
	}
	return m
}

// methods reads a list of names, whose sections get finds.
func (r *reader) methods(names *node, get func(string) *node) []Method {
	var methods []Method
	for _, name := range r.list(names) {
		if name == "basebackup" {
			methods = append(methods, Method{Name: name})
		} else {
			methods = append(methods, r.method(name, get(name)))
		}
	}
	if len(methods) == 0 {
		return []Method{{Name: "basebackup"}}
	}
	return methods
}

func (r *reader) bootstrapMethod(bootstrap *node) Method {
	name := r.text(bootstrap.get("method"), "initdb")
	if name == "initdb" {
		return Method{Name: name}
	}
	n := bootstrap.get(name)
	if n.get("command") == nil {
		r.fail(bootstrap.get("method"), "bootstrap.%s.command is missing; set it to the program that fills the data directory", name)
	}
	m := r.method(name, n, "no_params", "recovery_conf", "keep_existing_recovery_conf")
	m.KeepRecovery, m.Recovery = r.boolean(n.get("keep_existing_recovery_conf"), false), map[string]string{}
	for name, value := range r.parameters(n.get("recovery_conf")) {
		m.Recovery[name] = r.setting(value)
	}
	return m
}
