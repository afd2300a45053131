package relay

import (
	"net/netip"
	"slices"
)

// A Port is one of the two ways in.
type Port uint8

// The ports.
const (
	Primary Port = iota
	Replica
)

func (p Port) String() string { return [...]string{"primary", "replica"}[p] }

// A Server is a member's PostgreSQL. The zero Server is none.
type Server struct {
	Name    string         `json:"name"`
	Address netip.AddrPort `json:"address"`
}

// Routes say where connections go. They are immutable.
type Routes struct {
	// Leader is the primary, or was last. When it changes, the sessions on the one before are closed.
	Leader Server
	// Open says that Leader takes new connections.
	Open     bool
	Replicas []Server
	// Heard are the servers whose members are in touch, whatever their state.
	Heard []Server
	// Trust has the servers that some clients must be kept from.
	Trust map[Server]Trust
}

func (r *Routes) leadsTo(port Port, server Server) bool {
	return r.Open && server == r.Leader || port == Replica && slices.Contains(r.Replicas, server)
}

// Trust is what a server grants to the proxy's address without asking for a password.
type Trust struct {
	// Unknown says that the server shares the proxy's host, and has not told its rules.
	Unknown bool
	// Ident says that it would take every client for the proxy's system user.
	Ident bool
	// Networks are those of the trust rules that match the proxy.
	Networks []netip.Prefix
}

// favours reports whether a client could get more through the proxy than by itself.
func (t Trust) favours(client netip.Addr, isLocal func() bool) bool {
	outside := slices.ContainsFunc(t.Networks, func(network netip.Prefix) bool { return !network.Contains(client) })
	return t.Ident || (t.Unknown || outside) && !isLocal()
}
