package lab

import (
	"net"

	"golang.org/x/sys/unix"
)

// Listen opens a port in the clients' namespace, which every host can reach.
func (l *Lab) Listen() (net.Listener, error) { return l.Clients.Listen() }

// Listen opens a port at the host's address.
func (h *Host) Listen() (listener net.Listener, err error) {
	err = h.enter("net", unix.CLONE_NEWNET, func() error {
		listener, err = net.Listen("tcp", net.JoinHostPort(h.IP, "0"))
		return err
	})
	return listener, err
}
