package api

import (
	"context"
	"errors"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// Go's own settings for finding out that a client has vanished.
const keepAliveSeconds, keepAliveProbes = 15, 9

// Listen opens a port for many short connections. They inherit their keep-alive
// settings from it, which spares each health check four system calls.
func Listen(address string) (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: -1, Control: func(_, _ string, socket syscall.RawConn) error {
		var err error
		controlErr := socket.Control(func(fd uintptr) {
			err = errors.Join(
				unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
				unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, keepAliveSeconds),
				unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, keepAliveSeconds),
				unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPCNT, keepAliveProbes))
		})
		return errors.Join(controlErr, err)
	}}
	// Older kernels refuse these options on a Multipath TCP socket.
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", address)
}
