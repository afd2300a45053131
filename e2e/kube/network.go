//go:build kubernetes

package kube

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Dial connects from the node to a pod or a Service, by its IP address.
func (c *Cluster) Dial(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	// A name would be resolved and dialled on other threads, outside the node.
	if _, err := netip.ParseAddrPort(addr); err != nil {
		return nil, err
	}
	namespace, err := os.Open(c.network)
	if err != nil {
		return nil, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		if err = errors.Join(unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET), namespace.Close()); err == nil {
			conn, err = new(net.Dialer).DialContext(ctx, network, addr)
		}
	}()
	<-done
	return conn, err
}

// Cut drops every packet between an address and the other pods, until Heal.
// The node still reaches it, so its probes pass and Kubernetes notices nothing.
func (c *Cluster) Cut(ctx context.Context, ip string) error {
	_, err := c.Run(ctx, "nft", fmt.Sprintf(
		"table ip cut { chain forward { type filter hook forward priority -10; ip saddr %s drop; ip daddr %[1]s drop; }; }", ip))
	return err
}

// Heal undoes every Cut.
func (c *Cluster) Heal(ctx context.Context) error {
	_, err := c.Run(ctx, "nft", "delete table ip cut")
	return err
}
