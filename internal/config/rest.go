package config

import (
	"cmp"
	"net/netip"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// rest reads the restapi section for an agent.
func (r *reader) rest(root *node) REST {
	n := root.get("restapi")
	rest := REST{
		Auth: r.credential(n), TLS: r.serverTLS(n), Allowlist: r.allowlist(n.get("allowlist")),
		AllowMembers: r.boolean(n.get("allowlist_include_members"), false),
		ServerTokens: r.choice(n.get("server_tokens"), "Original", "Minimal", "ProductOnly"),
		Headers:      map[string]string{},
	}
	scheme := "http"
	r.headers(n.get("http_extra_headers"), rest.Headers)
	if rest.TLS != nil {
		scheme = "https"
		r.headers(n.get("https_extra_headers"), rest.Headers)
	}
	if listen := r.require(root, "restapi.listen", "the host:port of the REST API, such as 10.0.0.1:8008"); listen != nil {
		host, port := r.address(listen, r.text(listen, ""), 0)
		rest.Listen = hostPort(strings.TrimPrefix(host, "*"), port)
		rest.URL = scheme + "://" + r.published(n, host, port) + "/patroni"
	}
	return rest
}

func (r *reader) allowlist(n *node) []string {
	if n == nil {
		return nil
	}
	entries := r.hosts(n)
	for i, entry := range entries {
		entry = strings.Trim(entry, "[] ")
		entries[i] = entry
		_, addressErr := netip.ParseAddr(entry)
		if _, err := netip.ParsePrefix(entry); err != nil && addressErr != nil && !isHostName(entry) {
			r.fail(n, "%q is not a host name, an address or a block such as 10.0.0.0/24", entry)
		}
	}
	return entries
}

func (r *reader) headers(n *node, headers map[string]string) {
	for _, name := range r.section(n).keys() {
		headers[name] = r.text(n.get(name), "")
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(headers[name]) {
			r.fail(n.get(name), "not an HTTP header; give a name with no space or colon, and a value on one line")
		}
	}
}

func (r *reader) ctl(root *node) Ctl {
	n, rest := root.get("ctl"), root.get("restapi")
	ctl := Ctl{
		Auth: r.credential(n),
		TLS:  r.clientTLS(cmp.Or(n.get("cacert"), rest.get("cafile")), n.get("certfile"), n.get("keyfile"), n.get("keyfile_password")),
	}
	if len(n.get("authentication").keys()) == 0 && n.get("auth") == nil {
		ctl.Auth = r.credential(rest)
	}
	ctl.TLS.InsecureSkipVerify = r.boolean(n.get("insecure"), false)
	return ctl
}

func (r *reader) credential(section *node) Credential {
	var c Credential
	at := section.get("authentication")
	if len(at.keys()) > 0 {
		c = Credential{Username: r.text(at.get("username"), ""), Password: r.password(at)}
	} else if at = section.get("auth"); at != nil {
		c.Username, c.Password, _ = strings.Cut(r.text(at, ""), ":")
	}
	if at != nil && (c.Username == "" || c.Password == "" && at.get("password_file") == nil || strings.Contains(c.Username, ":")) {
		r.fail(at, "needs a username with no colon and a password; give both, or remove it to use the cluster secret")
	}
	if c.Password == "" {
		return Credential{}
	}
	return c
}
