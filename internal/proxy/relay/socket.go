package relay

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/sockets"
)

// Sockets never block, so their calls are raw: the scheduler need not hear of them. If it
// caught a loop in a call it would take its processor, and then watch closely for a while.

func receive(fd int, into []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), 0, 0, 0)
	return int(n), errno
}

// send returns how much the socket took, which may be nothing.
func send(fd int, data []byte) (n int, ok bool) {
	sent, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), unix.MSG_NOSIGNAL, 0, 0)
	if errno != 0 {
		return 0, errno == unix.EAGAIN
	}
	return int(sent), true
}

func closeSocket(fd int) { _, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) }
func endWrites(fd int)   { _, _, _ = unix.RawSyscall(unix.SYS_SHUTDOWN, uintptr(fd), unix.SHUT_WR, 0) }

// ring makes an eventfd readable, and hush undoes that. Each fails only if it has nothing to do.
func ring(bell int) { transferCount(unix.SYS_WRITE, bell) }
func hush(bell int) { transferCount(unix.SYS_READ, bell) }

func transferCount(call uintptr, bell int) {
	count := uint64(1)
	_, _, _ = unix.RawSyscall(call, uintptr(bell), uintptr(unsafe.Pointer(&count)), unsafe.Sizeof(count))
}

func accept(listener int) (fd int, from netip.Addr, errno unix.Errno) {
	var peer unix.RawSockaddrInet6 // which has room for either family
	size := uint32(unix.SizeofSockaddrInet6)
	accepted, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), uintptr(unsafe.Pointer(&peer)), uintptr(unsafe.Pointer(&size)),
		unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	if peer.Family == unix.AF_INET {
		return int(accepted), netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&peer)).Addr), errno
	}
	return int(accepted), netip.AddrFrom16(peer.Addr).Unmap(), errno
}

func connect(fd int, to netip.AddrPort) (errno unix.Errno) {
	port := binary.NativeEndian.Uint16([]byte{byte(to.Port() >> 8), byte(to.Port())})
	if to.Addr().Is4() {
		address := unix.RawSockaddrInet4{Family: unix.AF_INET, Port: port, Addr: to.Addr().As4()}
		_, _, errno = unix.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&address)), unix.SizeofSockaddrInet4)
	} else {
		address := unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: port, Addr: to.Addr().As16()}
		_, _, errno = unix.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&address)), unix.SizeofSockaddrInet6)
	}
	return errno
}

// awaitRaw keeps the goroutine's processor while it waits. That saves waking the
// runtime's monitor at every message. The runtime ends the wait with a signal when it wants the processor.
func awaitRaw(epoll int, events []unix.EpollEvent, timeout time.Duration) int {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), uintptr(timeout.Milliseconds()), 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}

// A peer that has vanished is given up after a minute of idleness.
var keepAlive = sockets.KeepAlive{IdleSeconds: 30, IntervalSeconds: 10, Probes: 3}

func sendAtOnce(fd int) error { return sockets.SetOption(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) }

// listen returns a socket that the runtime does not poll. Accepted sockets inherit its options.
func listen(address string) (fd int, bound netip.AddrPort, err error) {
	listener, err := keepAlive.Listen(address)
	if err != nil {
		return 0, bound, err
	}
	defer func() { _ = listener.Close() }()
	raw, err := listener.(*net.TCPListener).SyscallConn()
	if err != nil {
		return 0, bound, err
	}
	controlErr := raw.Control(func(original uintptr) { fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(controlErr, err); err != nil {
		return 0, bound, err
	}
	return fd, listener.Addr().(*net.TCPAddr).AddrPort(), sendAtOnce(fd)
}

// deferAccept has the kernel keep a new connection until its client has spoken, for up to patience.
func deferAccept(listener int, patience time.Duration) {
	_ = sockets.SetOption(listener, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, int(patience.Seconds())) // fails only for what is no TCP socket
}

// dial begins a connection. Its socket takes data once that is made.
func dial(to netip.AddrPort) (int, error) {
	family := unix.AF_INET6
	if to.Addr().Is4() {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	if errno := connect(fd, to); errno != 0 && errno != unix.EINPROGRESS {
		err = errno
	} else {
		err = errors.Join(sendAtOnce(fd), keepAlive.Apply(fd))
	}
	if err != nil {
		closeSocket(fd)
		return 0, err
	}
	return fd, nil
}

func addressOf(socket unix.Sockaddr) netip.Addr {
	switch socket := socket.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrFrom4(socket.Addr)
	case *unix.SockaddrInet6:
		return netip.AddrFrom16(socket.Addr).Unmap()
	}
	return netip.Addr{}
}
