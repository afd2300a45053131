package lab

import (
	"net"

	"golang.org/x/sys/unix"
)

// Listen opens a port in the clients' namespace, which every host can reach.
func (l *Lab) Listen() (listener net.Listener, err error) {
	err = l.Clients.enter("net", unix.CLONE_NEWNET, func() error {
		listener, err = net.Listen("tcp", net.JoinHostPort(clientAddress, "0"))
		return err
	})
	return listener, err
}
