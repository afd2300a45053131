package watchdog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A Driver reaches watchdog devices by their paths.
type Driver interface {
	// Check finds what it can without opening the device, since that starts it.
	Check(path string) error
	Open(path string) (Device, error)
}

// A Device is an open watchdog, and so a running one.
type Device interface {
	// SetTimeout returns the timeout that the device has settled on.
	SetTimeout(time.Duration) (time.Duration, error)
	Feed() error
	// Disarm stops and closes the device. After ErrNoWayOut it is still open and running.
	Disarm() error
}

// ErrNoWayOut says that the driver was loaded with nowayout.
var ErrNoWayOut = errors.New("its driver does not let it be stopped (nowayout)")

// Linux is the kernel's watchdog interface. It also takes a named pipe, whose
// reader then keeps the time.
type Linux struct{}

// Check implements Driver.
func (Linux) Check(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return errors.Unwrap(err)
	}
	if info.Mode()&(fs.ModeCharDevice|fs.ModeNamedPipe) == 0 {
		return errors.New("it is not a device")
	}
	return unix.Access(path, unix.W_OK)
}

// Open implements Driver.
func (l Linux) Open(path string) (Device, error) {
	if err := l.Check(path); err != nil {
		return nil, err
	}
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO {
		return pipe(fd), nil
	}
	if _, err := unix.IoctlGetWatchdogInfo(fd); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("it is not a watchdog: %w", err)
	}
	return kernelDevice{pipe(fd)}, nil
}

// A pipe is the part of the interface that takes only writes.
type pipe int

func (pipe) SetTimeout(timeout time.Duration) (time.Duration, error) { return timeout, nil }

func (p pipe) Feed() error { return p.write('.') }

func (p pipe) Disarm() error {
	const magicClose = 'V'
	return errors.Join(p.write(magicClose), unix.Close(int(p)))
}

func (p pipe) write(b byte) error {
	_, err := unix.Write(int(p), []byte{b})
	return err
}

type kernelDevice struct{ pipe }

func (d kernelDevice) SetTimeout(timeout time.Duration) (time.Duration, error) {
	// A device may refuse or round, so what it reports afterwards is what counts.
	setErr := unix.IoctlSetPointerInt(int(d.pipe), unix.WDIOC_SETTIMEOUT, int(timeout/time.Second))
	seconds, err := unix.IoctlGetUint32(int(d.pipe), unix.WDIOC_GETTIMEOUT)
	if err != nil {
		return 0, errors.Join(setErr, err)
	}
	return time.Duration(seconds) * time.Second, nil
}

func (d kernelDevice) Disarm() error {
	// A magic close does not tell whether it worked; this does.
	if errors.Is(unix.IoctlSetPointerInt(int(d.pipe), unix.WDIOC_SETOPTIONS, unix.WDIOS_DISABLECARD), unix.EBUSY) {
		return ErrNoWayOut
	}
	return d.pipe.Disarm()
}
