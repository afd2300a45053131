package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// A heldPacket is on its way to another host.
type heldPacket struct {
	bytes []byte
	due   time.Time
}

const (
	// detourMTU keeps the packets few, and fits through the bridge.
	detourMTU   = 9000
	packetsHeld = 4096
)

// delay holds each packet that the host sends to another. Not every kernel has netem,
// so the packets take a detour through this program, and enter the bridge from the clients' side.
func (h *Host) delay(ctx context.Context, by time.Duration) (err error) {
	if h.detour, err = h.openTunnel("detour"); err != nil {
		return err
	}
	entry, err := h.lab.Clients.openTunnel("from-" + h.Name)
	if err != nil {
		return err
	}
	held := make(chan heldPacket, packetsHeld)
	go func() {
		defer close(held)
		buffer := make([]byte, detourMTU)
		for n, err := h.detour.Read(buffer); err == nil; n, err = h.detour.Read(buffer) {
			held <- heldPacket{slices.Clone(buffer[:n]), time.Now().Add(by)}
		}
	}()
	go func() {
		defer func() { _ = entry.Close() }()
		for packet := range held {
			// Go's own timers are good only to a millisecond.
			for wait := time.Until(packet.due); wait > 0; wait = time.Until(packet.due) {
				_ = unix.Nanosleep(new(unix.NsecToTimespec(wait.Nanoseconds())), nil)
			}
			_, _ = entry.Write(packet.bytes) // a packet may be lost
		}
	}()
	mtu := fmt.Sprint(" mtu ", detourMTU)
	return errors.Join(
		h.lab.Clients.configureNetwork(ctx, "", "sysctl", "net.ipv4.ip_forward=1", "net.ipv4.conf.all.rp_filter=0", "net.ipv4.conf.from-"+h.Name+".rp_filter=0"),
		h.configureNetwork(ctx, "", "sysctl", "net.ipv4.conf.all.rp_filter=0", "net.ipv4.conf.eth0.rp_filter=0"),
		h.lab.Clients.ip(ctx, "link set from-"+h.Name+" up"+mtu, "link set to-"+h.Name+mtu),
		h.ip(ctx, "link set eth0"+mtu, "link set detour up"+mtu, "route add "+subnet+"0/25 dev detour src "+h.IP))
}

func (h *Host) openTunnel(name string) (tunnel *os.File, err error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	err = h.enter("net", unix.CLONE_NEWNET, func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		// Only a descriptor that has its device can be polled.
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
		tunnel = os.NewFile(uintptr(fd), name)
		return err
	})
	return tunnel, err
}
