package config

import (
	"cmp"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"slices"
	"strings"
)

const etcdPort = 2379

var errEtcdAddress = errors.New("not a valid etcd address; write host:port, http://host:port or https://host:port")

// ParseDCSURL reads etcd3://host:port/namespace. The scheme may also be http or
// https, or be left out. The namespace is empty if the URL has none.
func ParseDCSURL(text string) (etcd Etcd, namespace string, err error) {
	if scheme, rest, ok := strings.Cut(text, "://"); ok && scheme == "etcd3" {
		text = rest
	} else if ok && listed(otherStores, scheme) {
		return Etcd{}, "", errors.New(scheme + ":// is not supported; pgbaton needs etcd's v3 API, so write etcd3://host:port")
	}
	path, err := etcd.addEndpoint(text, "http", etcdPort)
	if err != nil {
		return Etcd{}, "", err
	}
	return etcd, strings.Trim(path, "/"), nil
}

// addEndpoint takes in an address or URL with its credentials, and returns its path.
func (e *Etcd) addEndpoint(text, scheme string, defaultPort int) (string, error) {
	if !strings.Contains(text, "://") {
		text = scheme + "://" + text
	}
	u, err := url.Parse(text)
	if err != nil {
		return "", errEtcdAddress // err would repeat the password
	}
	host, port, ok := splitAddress(u.Host, defaultPort)
	if !ok || host == "" || !listed("http https", u.Scheme) {
		return "", errEtcdAddress
	}
	if u.User != nil {
		e.Username = u.User.Username()
		e.Password, _ = u.User.Password()
	}
	if u.Scheme == "https" && e.TLS == nil {
		e.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	e.Endpoints = append(e.Endpoints, u.Scheme+"://"+hostPort(host, port))
	return u.Path, nil
}

func (r *reader) etcd(n *node) Etcd {
	e := Etcd{
		UseProxies: r.boolean(n.get("use_proxies"), false) || n.get("proxy") != nil,
		Username:   r.text(n.get("username"), ""),
		Password:   r.password(n),
		SRV:        r.text(n.get("srv"), ""),
		SRVSuffix:  r.text(n.get("srv_suffix"), ""),
	}
	at := cmp.Or(n.get("proxy"), n.get("url"), n.get("hosts"), n.get("host"))
	if at == nil && e.SRV == "" {
		return e
	}
	scheme := r.choice(n.get("protocol"), "http", "https")
	for _, address := range r.hosts(at) {
		if _, err := e.addEndpoint(address, scheme, r.integer(n.get("port"), etcdPort)); err != nil {
			r.fail(at, "%v", err)
			e.Endpoints = append(e.Endpoints, "") // they are wrong, not missing
		}
	}
	if (e.Username == "") != (e.Password == "" && n.get("password_file") == nil) {
		r.fail(n, "has only one of username and password; give both or neither")
	}
	ca, cert, key := n.get("cacert"), n.get("cert"), n.get("key")
	switch first := cmp.Or(ca, cert, key); {
	case e.TLS != nil || e.SRV != "" && (first != nil || scheme == "https"):
		e.TLS = r.clientTLS(ca, cert, key, nil)
	case first != nil:
		r.fail(first, "is set, but etcd would be reached without TLS; set etcd3.protocol to https, or remove it")
	}
	return e
}

// hosts reads a list, or a comma-separated text that may be bracketed and quoted.
func (r *reader) hosts(n *node) []string {
	if n != nil && n.items != nil {
		return r.list(n)
	}
	text := strings.TrimSpace(r.text(n, ""))
	if inner, bracketed := strings.CutPrefix(text, "["); bracketed {
		// The brackets may instead be those of an IPv6 address.
		if first, _, _ := strings.Cut(inner, "]"); net.ParseIP(first) == nil || !strings.Contains(first, ":") {
			text = strings.TrimSuffix(inner, "]")
		}
	}
	words := strings.FieldsFunc(text, func(c rune) bool { return strings.ContainsRune(", \t\r\n'\"", c) })
	return slices.DeleteFunc(words, func(word string) bool { return word == "-" })
}
