package lab

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// hideWatchdogs covers the machine's watchdog devices in the host's own mounts,
// so that not even an agent at its defaults can reset the machine.
func (h *Host) hideWatchdogs(ctx context.Context) error {
	devices, err := filepath.Glob("/dev/watchdog*")
	for _, device := range devices {
		_, mountErr := h.RunAsRoot(ctx, "mount", "--bind", "/dev/null", device)
		err = errors.Join(err, mountErr)
	}
	return err
}

// A Watchdog is a named pipe in the place of a host's watchdog device.
type Watchdog struct {
	pipe *os.File

	mu      sync.Mutex
	written []byte
}

// MakeWatchdog creates Lab.WatchdogDevice. Until Watch is called, it cannot be opened.
func (h *Host) MakeWatchdog() error {
	path := h.Path(h.lab.WatchdogDevice())
	return errors.Join(unix.Mkfifo(path, 0o600), os.Chown(path, int(h.lab.user.Uid), int(h.lab.user.Gid)))
}

// Watch records what is written to the device that MakeWatchdog made.
func (h *Host) Watch() (*Watchdog, error) {
	// As a writer too, so that reading goes on across the agent's closes.
	pipe, err := os.OpenFile(h.Path(h.lab.WatchdogDevice()), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	w := &Watchdog{pipe: pipe}
	go func() {
		for buffer := make([]byte, 64); ; {
			n, err := pipe.Read(buffer)
			if err != nil {
				return
			}
			w.mu.Lock()
			w.written = append(w.written, buffer[:n]...)
			w.mu.Unlock()
		}
	}()
	return w, nil
}

// Written has a dot for each feeding and a V for each magic close.
func (w *Watchdog) Written() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return string(w.written)
}

// Close ends the recording.
func (w *Watchdog) Close() { _ = w.pipe.Close() }
