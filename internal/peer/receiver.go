// Package peer carries one-way, best-effort messages between agents: an HTTP
// Upgrade request to Path, then one JSON value per line.
//
// A message may be lost, or delivered twice. The package does not know what
// messages mean, and leaves checking credentials to the server that mounts it.
package peer

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"
)

const (
	// Path is where a Receiver is mounted.
	Path = "/pgbaton/peer"
	// MaxMessage is the size limit of a line, in bytes, newline included.
	MaxMessage = 1 << 20

	protocol = "pgbaton-peer/1"
	// clusterHeader keeps apart clusters that share a credential: a lost
	// member's address may since have gone to a member of another.
	clusterHeader = "Pgbaton-Cluster"
)

// keepAlive ends an idle stream whose other host has vanished.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 3}

// Receiver accepts streams from the named cluster and calls deliver for each
// message: in order for one stream, concurrently for several.
func Receiver[M any](clusterName string, deliver func(*M)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != protocol {
			w.Header().Set("Upgrade", protocol)
			http.Error(w, "this path is for agents that speak "+protocol, http.StatusUpgradeRequired)
			return
		}
		if r.Header.Get(clusterHeader) != url.PathEscape(clusterName) {
			http.Error(w, "this agent belongs to another cluster", http.StatusMisdirectedRequest)
			return
		}
		conn, stream, err := http.NewResponseController(w).Hijack()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		hangUp := func() { _ = socketOf(conn).Close() }
		defer hangUp()
		defer context.AfterFunc(r.Context(), hangUp)()
		if tcp, ok := socketOf(conn).(*net.TCPConn); ok && tcp.SetKeepAliveConfig(keepAlive) != nil {
			return
		}
		const accepted = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + protocol + "\r\n\r\n"
		if _, err := io.WriteString(conn, accepted); err == nil {
			readMessages(stream, deliver)
		}
	})
}

// socketOf returns what is under TLS. Closing it cannot block, as a TLS goodbye can.
func socketOf(conn net.Conn) net.Conn {
	if secured, ok := conn.(*tls.Conn); ok {
		return secured.NetConn()
	}
	return conn
}

// readMessages returns at the end of the stream or at its first bad line.
func readMessages[M any](stream io.Reader, deliver func(*M)) {
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, MaxMessage)
	for lines.Scan() {
		var message *M
		if json.Unmarshal(lines.Bytes(), &message) != nil || message == nil {
			return
		}
		deliver(message)
	}
}
