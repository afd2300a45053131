package config

import (
	"math"
	"net"
	"strconv"
	"strings"
	"unicode"
)

func isHostName(name string) bool {
	return !strings.ContainsFunc(name, func(c rune) bool {
		return !unicode.IsLetter(c) && !unicode.IsNumber(c) && !strings.ContainsRune("_.-", c)
	})
}

// splitAddress reads host[:port]. A defaultPort of zero makes the port required.
func splitAddress(address string, defaultPort int) (host string, port int, ok bool) {
	address = strings.TrimSpace(address)
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		host, portText = strings.Trim(address, "[]"), strconv.Itoa(defaultPort)
		// Patroni also takes an IPv6 address and a port with no brackets.
		if i := strings.LastIndex(address, ":"); i > 0 && net.ParseIP(host) == nil {
			host, portText = address[:i], address[i+1:]
		}
	}
	port, err = strconv.Atoi(portText)
	validHost := host == "*" || isHostName(host) || net.ParseIP(host) != nil
	return host, port, err == nil && port > 0 && port <= math.MaxUint16 && validHost
}

func (r *reader) address(n *node, address string, defaultPort int) (string, int) {
	host, port, ok := splitAddress(address, defaultPort)
	if !ok {
		r.fail(n, "not a valid address; write host:port with a port from 1 to 65535, and an IPv6 host in brackets")
	}
	return host, port
}

func hostPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

func wildcard(host string) bool {
	return host == "" || host == "*" || net.ParseIP(host).IsUnspecified()
}

// published returns the address at which others reach a section's listener.
func (r *reader) published(section *node, host string, port int) string {
	at := section.get("connect_address")
	if at == nil {
		at = section.get("listen")
	} else {
		host, port = r.address(at, r.text(at, ""), port)
	}
	if wildcard(host) {
		r.fail(at, "other members cannot connect to %q; set %s.connect_address to this host's own address and port",
			hostPort(host, port), section.path)
	}
	return hostPort(host, port)
}
