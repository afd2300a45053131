// Package systemd tells the service manager how the agent is doing. With no
// NOTIFY_SOCKET it does nothing.
package systemd

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/clock/mono"
)

// maxStatus keeps a message within what systemd reads of one.
const maxStatus = 2000

// A Notifier never blocks its callers, whatever becomes of the socket.
type Notifier struct {
	messages  chan string
	pingEvery time.Duration

	mu                sync.Mutex
	started, stopping bool
	status            string
	pingedAt          mono.Instant
}

// New returns a notifier for the life of the process.
func New() *Notifier {
	timeout, _ := daemon.SdWatchdogEnabled(false) // zero if it is off or garbled
	n := &Notifier{messages: make(chan string, 256), pingEvery: timeout / 4}
	go func() {
		for message := range n.messages {
			_, _ = daemon.SdNotify(false, message) // systemd itself reports a service that it does not hear from
		}
	}()
	return n
}

func (n *Notifier) send(message string) (sent bool) {
	select {
	case n.messages <- message:
		return true
	default:
		return false
	}
}

// Turn says that the agent's loop has turned, and what it decided, in one line.
func (n *Notifier) Turn(status string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.started && !n.stopping {
		n.started = n.send(daemon.SdNotifyReady)
	}
	if status != n.status && n.send("STATUS="+strings.ToValidUTF8(status[:min(len(status), maxStatus)], "")) {
		n.status = status
	}
	if now := clock.Now(); n.pingEvery > 0 && now.Sub(n.pingedAt) >= n.pingEvery && n.send(daemon.SdNotifyWatchdog) {
		n.pingedAt = now
	}
}

// Reloading says that a reload has begun.
func (n *Notifier) Reloading() {
	n.sendUnlessStopping(fmt.Sprintf("%s\nMONOTONIC_USEC=%d", daemon.SdNotifyReloading, time.Duration(clock.Now()).Microseconds()))
}

// Reloaded says that it has ended, well or not.
func (n *Notifier) Reloaded() { n.sendUnlessStopping(daemon.SdNotifyReady) }

func (n *Notifier) sendUnlessStopping(message string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.stopping {
		n.send(message)
	}
}

// Stopping says that the agent is on its way out.
func (n *Notifier) Stopping() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stopping = true
	n.send(daemon.SdNotifyStopping)
}
