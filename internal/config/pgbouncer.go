package config

import (
	"cmp"
	"crypto/tls"
	"slices"
	"strings"
	"time"
)

const (
	pgbouncerPort = 6432
	// PgBouncerConsole is the name of PgBouncer's admin database.
	PgBouncerConsole    = "pgbouncer"
	defaultPauseTimeout = 3 * time.Second
	longestPauseTimeout = 30 * time.Second
)

// PgBouncer is the pgbouncer section. With no Addresses, nothing is paused.
type PgBouncer struct {
	// Addresses are host:port.
	Addresses []string
	Auth      Credential
	// TLS is nil for plain TCP.
	TLS *tls.Config
	// Databases are those to pause; none for all.
	Databases    []string
	PauseTimeout time.Duration
	// Routes are host:port, and must lead to the primary before the pools resume.
	Routes []string
}

func (r *reader) pgbouncer(root *node) PgBouncer {
	n := root.get("pgbouncer")
	if len(n.keys()) == 0 {
		return PgBouncer{}
	}
	p := PgBouncer{
		Addresses: r.addresses(n.get("addresses"), pgbouncerPort),
		Auth: Credential{
			Username: r.text(r.require(root, "pgbouncer.username", "one of PgBouncer's admin_users"), ""),
			Password: r.password(n),
		},
		Databases:    r.list(n.get("databases")),
		PauseTimeout: r.seconds(n.get("pause_timeout"), defaultPauseTimeout, 100*time.Millisecond),
		Routes:       r.addresses(n.get("routes"), 5432),
	}
	if len(p.Addresses) == 0 {
		r.fail(root, "pgbouncer.addresses is missing; set it to every PgBouncer's address, such as 10.0.0.5:6432,10.0.0.6:6432")
	}
	if p.PauseTimeout > longestPauseTimeout {
		r.fail(n.get("pause_timeout"), "clients wait for this long; write at most %g seconds", longestPauseTimeout.Seconds())
	}
	if slices.Contains(p.Databases, PgBouncerConsole) || slices.Contains(p.Databases, "") || slices.Contains(p.Databases, "*") {
		r.fail(n.get("databases"), "must name entries of PgBouncer's [databases]; leave it out to pause them all")
	}
	p.Databases = slices.Compact(slices.Sorted(slices.Values(p.Databases)))
	ca, cert, key := n.get("cacert"), n.get("cert"), n.get("key")
	switch first := cmp.Or(ca, cert, key); {
	case r.boolean(n.get("tls"), first != nil):
		p.TLS = r.clientTLS(ca, cert, key, nil)
	case first != nil:
		r.fail(first, "is set, but pgbouncer.tls is off; remove one of the two")
	}
	return p
}

// addresses reads a list of host[:port] that other machines can connect to, and sorts it.
func (r *reader) addresses(n *node, defaultPort int) (addresses []string) {
	for _, address := range r.hosts(n) {
		host, port := r.address(n, address, defaultPort)
		if wildcard(host) {
			r.fail(n, "nobody can connect to %q; write the host's own address", address)
		}
		addresses = append(addresses, hostPort(strings.ToLower(host), port))
	}
	return slices.Compact(slices.Sorted(slices.Values(addresses)))
}
