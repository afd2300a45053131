package pgstate

import "net/netip"

// Access is what pg_hba.conf grants over TCP for a client's address alone. It is immutable.
type Access struct {
	Passwordless []HostRule
}

// A HostRule is a trust or an ident line of pg_hba.conf.
type HostRule struct {
	// Network is not valid if the line has a Word instead: all, samehost, samenet or a host name.
	Network netip.Prefix
	Word    string
	Ident   bool
}
