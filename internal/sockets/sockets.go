// Package sockets sets the options that the REST server and the proxy share, at the least cost for each connection.
package sockets

import (
	"context"
	"errors"
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// SetOption never blocks, so the scheduler does not hear of it.
func SetOption(fd, level, option, value int) error {
	word := int32(value)
	_, _, errno := unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), uintptr(level), uintptr(option), uintptr(unsafe.Pointer(&word)), unsafe.Sizeof(word), 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// KeepAlive says when a silent connection is probed, and after how many probes it is given up.
type KeepAlive struct{ IdleSeconds, IntervalSeconds, Probes int }

// Apply is for a socket that the runtime does not manage.
func (k KeepAlive) Apply(fd int) error {
	return errors.Join(
		SetOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, k.IdleSeconds),
		SetOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, k.IntervalSeconds),
		SetOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, k.Probes),
		SetOption(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1))
}

// Listen opens a port whose connections inherit the settings, which spares each four system calls.
func (k KeepAlive) Listen(address string) (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: -1, Control: func(_, _ string, socket syscall.RawConn) (err error) {
		controlErr := socket.Control(func(fd uintptr) { err = k.Apply(int(fd)) })
		return errors.Join(controlErr, err)
	}}
	// Older kernels refuse these options on a Multipath TCP socket.
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", address)
}
