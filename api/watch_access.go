package api

import (
	"net"
	"net/netip"
	"slices"

	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// Passwordless has the networks that pg_hba.conf admits with no password. A watcher
// is told only of those that it could connect from, and so find out by trying.
type Passwordless struct {
	// Caller is the watcher's address as the member sees it.
	Caller netip.Addr     `json:"caller"`
	Trust  []netip.Prefix `json:"trust,omitempty"`
	Ident  []netip.Prefix `json:"ident,omitempty"`
}

var everywhere = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// OwnNetworks returns this host's addresses, each with its network's length.
func OwnNetworks() (own []netip.Prefix, err error) {
	addresses, err := net.InterfaceAddrs()
	for _, address := range addresses {
		if network, err := netip.ParsePrefix(address.String()); err == nil {
			own = append(own, network)
		}
	}
	return own, err
}

func passwordlessFor(watcher netip.Addr, access *pgstate.Access, networks func() ([]netip.Prefix, error)) *Passwordless {
	if access == nil {
		return nil
	}
	told := &Passwordless{Caller: watcher}
	if len(access.Passwordless) == 0 {
		return told
	}
	own, err := networks()
	if err != nil {
		return nil
	}
	sources := []netip.Addr{watcher}
	if watcher.IsLoopback() || slices.ContainsFunc(own, func(n netip.Prefix) bool { return n.Addr() == watcher }) {
		for _, network := range own {
			sources = append(sources, network.Addr())
		}
	}
	for _, rule := range access.Passwordless {
		for _, network := range networksOf(rule, own) {
			switch {
			case !slices.ContainsFunc(sources, network.Contains):
			case rule.Ident && !slices.Contains(told.Ident, network):
				told.Ident = append(told.Ident, network)
			case !rule.Ident && network.Bits() > 0 && !slices.Contains(told.Trust, network):
				// A rule for everyone grants a proxy nothing that its clients lack.
				told.Trust = append(told.Trust, network)
			}
		}
	}
	return told
}

// networksOf takes any host name but localhost for a name of this host, which errs on the safe side.
func networksOf(rule pgstate.HostRule, own []netip.Prefix) (networks []netip.Prefix) {
	switch {
	case rule.Network.IsValid():
		return []netip.Prefix{rule.Network}
	case rule.Word == "all":
		return everywhere
	}
	for _, network := range own {
		switch address := network.Addr(); {
		case rule.Word == "samenet":
			networks = append(networks, network.Masked())
		case rule.Word != "localhost" || address.IsLoopback():
			networks = append(networks, netip.PrefixFrom(address, address.BitLen()))
		}
	}
	return networks
}
