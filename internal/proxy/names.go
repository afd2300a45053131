package proxy

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/clock"
)

const (
	lookupInterval = time.Second
	// calmLookupInterval spares the name server while nothing is amiss.
	calmLookupInterval = 15 * time.Second
	lookupPatience     = 5 * time.Second
)

type resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// A name is a host name that is looked up again and again, so that no route waits for DNS.
type name struct {
	// addresses are the last that it had: a name server's failure changes nothing.
	addresses []netip.Addr
	stop      context.CancelFunc
	// wanted is cleared at each sweep.
	wanted bool
}

// resolve returns the addresses that a host is known to have, IPv4 first.
func (t *tracker) resolve(ctx context.Context, host string) []netip.Addr {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address.Unmap()}
	}
	n := t.names[host]
	if n == nil {
		n = &name{}
		ctx, n.stop = context.WithCancel(ctx)
		t.names[host] = n
		go t.keepResolving(ctx, host, n)
	}
	n.wanted = true
	return n.addresses
}

func (t *tracker) sweepNames() {
	for host, n := range t.names {
		if !n.wanted {
			n.stop()
			delete(t.names, host)
		}
		n.wanted = false
	}
}

func (t *tracker) keepResolving(ctx context.Context, host string, n *name) {
	var known []netip.Addr
	for failing := false; ; {
		lookup, cancel := context.WithTimeout(ctx, lookupPatience)
		found, err := t.resolver.LookupNetIP(lookup, "ip", host)
		cancel()
		for i := range found {
			found[i] = found[i].Unmap()
		}
		slices.SortFunc(found, netip.Addr.Compare)
		if err == nil && !slices.Equal(found, known) {
			known = found
			t.tell(ctx, func() { n.addresses = found })
		}
		if err != nil && !failing && ctx.Err() == nil {
			t.log.Warn("cannot resolve a member's name; trying again", "error", err)
		}
		failing = err != nil
		for waited := time.Duration(0); waited == 0 || waited < calmLookupInterval && !failing && t.calm.Load(); waited += lookupInterval {
			if !clock.Sleep(ctx, lookupInterval) {
				return
			}
		}
	}
}

// sourceFor asks the kernel which address it would reach a server from. It sends nothing.
func sourceFor(server netip.AddrPort) netip.Addr {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(server))
	if err != nil {
		return netip.Addr{}
	}
	defer func() { _ = conn.Close() }()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap().WithZone("")
}

// isOwn reports whether an address is this host's, or may be.
func isOwn(address netip.Addr) bool {
	own, err := api.OwnNetworks()
	return err != nil || address.IsLoopback() || address.IsUnspecified() ||
		slices.ContainsFunc(own, func(network netip.Prefix) bool { return network.Addr() == address })
}
