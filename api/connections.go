package api

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
)

// maxConnections leaves descriptors for the agent's own work under the lowest usual limit, 1024.
const maxConnections = 512

// connections makes room for a new client by hanging up on the one that has gone
// longest without progress. To queue the new one instead would let slow clients starve health checks.
type connections struct {
	limit   int
	mu      sync.Mutex
	byAge   list.List
	entries map[net.Conn]*list.Element
}

// LimitConnections has a server keep at most limit connections, in a way that slow clients cannot fill.
func LimitConnections(server *http.Server, limit int) {
	open := &connections{limit: limit, entries: map[net.Conn]*list.Element{}}
	server.ConnContext, server.ConnState = open.context, open.track
}

// track is the server's ConnState.
func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch entry := c.entries[conn]; {
	case state == http.StateClosed || state == http.StateHijacked:
		c.forget(conn)
	case entry != nil:
		c.byAge.MoveToBack(entry)
	default:
		c.entries[conn] = c.byAge.PushBack(conn)
	}
	if c.byAge.Len() > c.limit {
		oldest, _ := c.byAge.Front().Value.(net.Conn)
		c.forget(oldest)
		if secured, ok := oldest.(*tls.Conn); ok {
			oldest = secured.NetConn() // to close it politely could block
		}
		_ = oldest.Close()
	}
}

func (c *connections) forget(conn net.Conn) {
	if entry := c.entries[conn]; entry != nil {
		c.byAge.Remove(entry)
		delete(c.entries, conn)
	}
}

type spareKey struct{}

// context is the server's ConnContext.
func (c *connections) context(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, spareKey{}, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.forget(conn)
	})
}

// spareConnection lets a request that has been admitted, and has arrived whole, take as long as it needs.
func spareConnection(r *http.Request) {
	if spare, ok := r.Context().Value(spareKey{}).(func()); ok {
		spare()
	}
}
