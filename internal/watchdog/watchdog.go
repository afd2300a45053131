// Package watchdog has a watchdog device reset the machine if a primary that
// should have stopped has not, because the agent and the guard have both failed.
//
// It does not judge who may write: the agent's loop tells it at every turn.
package watchdog

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/config"
)

const (
	// leastTimeout lets the guard suspend and kill PostgreSQL before the machine is reset.
	leastTimeout = 8 * time.Second
	// feedEvery spares a slow device the loop's pace.
	feedEvery = 500 * time.Millisecond
)

// A Need is what the node's state asks of the device.
type Need uint8

// The needs.
const (
	// Starve: PostgreSQL may be a primary, and the node has no authority.
	Starve Need = iota
	// Feed: the node has authority as a primary, or as one about to be promoted.
	Feed
	// Rest: PostgreSQL cannot write, or the cluster is paused.
	Rest
)

// A Turn is what the agent's loop knew at one moment.
type Turn struct {
	At     mono.Instant
	Need   Need
	Config config.Watchdog
	TTL    time.Duration
}

func (t Turn) timeout() time.Duration {
	if t.Config.SafetyMargin == -1 {
		return (t.TTL / 2).Truncate(time.Second)
	}
	return t.TTL - time.Duration(t.Config.SafetyMargin)*time.Second
}

// A Keeper arms, feeds and disarms one device. It acts only when given a turn,
// so it cannot feed for a loop that has stopped. It is for one goroutine.
type Keeper struct {
	driver Driver
	log    hclog.Logger
	// marker is a file that names the device while that runs. It tells the next
	// run of the agent that this one has died, and the countdown is on: inherited.
	marker, inherited string

	last Turn
	// device is nil unless open, at path, and timeout is what was asked of it.
	device  Device
	path    string
	timeout time.Duration
	fedAt   mono.Instant
	// unstoppable says that the device has refused to be disarmed.
	unstoppable bool
	// failure is why the device did not work. It stands until retryAt.
	failure error
	retryAt mono.Instant
	told    string
}

// New returns a keeper that has not touched the device.
func New(driver Driver, marker string, log hclog.Logger) *Keeper {
	device, _ := os.ReadFile(marker) // it is usually absent
	return &Keeper{driver: driver, marker: marker, inherited: string(device), log: log}
}

// Step acts on a turn. It returns why the node must not lead, or nothing.
func (k *Keeper) Step(t Turn) (bar string) {
	if t.Config != k.last.Config || t.TTL != k.last.TTL || t.At >= k.retryAt {
		k.failure = nil
	}
	k.last = t
	wanted := t.Config.On || t.Config.Required
	if k.device != nil && (!wanted || t.Need == Rest || t.Need == Feed && k.path != t.Config.Device) {
		k.disarm()
	}
	if k.inherited != "" && (!wanted || t.Need == Rest || k.inherited != t.Config.Device) {
		k.endInheritedCountdown()
	}
	if !wanted {
		k.feed(t)
		return ""
	}
	err := k.check(t)
	if err == nil && t.Need == Feed {
		err = k.arm(t)
	}
	if err != nil && t.Need == Feed && k.device != nil {
		k.disarm()
	}
	if t.Need != Starve {
		k.feed(t)
	}
	return k.verdict(t, err)
}

func (k *Keeper) check(t Turn) error {
	switch timeout := t.timeout(); {
	case k.failure != nil:
		return k.failure
	case timeout < leastTimeout || timeout > t.TTL:
		return fmt.Errorf("a ttl of %s and a safety_margin of %d make a timeout of %s, which is not between %s and ttl",
			t.TTL, t.Config.SafetyMargin, timeout, leastTimeout)
	case k.device != nil && k.path == t.Config.Device:
		return nil
	}
	return k.driver.Check(t.Config.Device)
}

func (k *Keeper) arm(t Turn) error {
	if k.device == nil {
		if err := k.open(t.Config.Device); err != nil {
			return k.fail(t, err)
		}
	}
	if k.timeout == t.timeout() {
		return nil
	}
	actual, err := k.device.SetTimeout(t.timeout())
	if err == nil && (actual < leastTimeout || actual > t.timeout() && t.Config.Required) {
		err = fmt.Errorf("it keeps to a timeout of %s, and %s is needed", actual, t.timeout())
	}
	if err != nil {
		return k.fail(t, err)
	}
	k.timeout, k.fedAt = t.timeout(), 0
	k.log.Info("armed the watchdog", "device", k.path, "timeout", actual.String())
	return nil
}

func (k *Keeper) open(path string) error {
	device, err := k.driver.Open(path)
	if err != nil {
		return err
	}
	k.device, k.path, k.inherited = device, path, ""
	if err := os.WriteFile(k.marker, []byte(path), 0o600); err != nil {
		k.log.Warn("cannot note that the watchdog runs, so a crash of the agent may reset the machine", "error", err)
	}
	return nil
}

// fail holds off the next try, since in mode required each one costs an election.
func (k *Keeper) fail(t Turn, err error) error {
	k.failure, k.retryAt, k.timeout = err, t.At.Add(t.TTL), 0
	return err
}

func (k *Keeper) feed(t Turn) {
	if k.device == nil || k.fedAt != 0 && t.At.Sub(k.fedAt) < feedEvery {
		return
	}
	k.fedAt = t.At
	if err := k.device.Feed(); err != nil {
		_ = k.fail(t, fmt.Errorf("it cannot be fed: %w", err)) // the next turn reports it
	}
}

func (k *Keeper) disarm() {
	if k.unstoppable {
		return
	}
	switch err := k.device.Disarm(); {
	case errors.Is(err, ErrNoWayOut):
		k.unstoppable = true
		k.log.Warn("cannot disarm the watchdog; it is fed while the agent runs, and resets the machine after that", "device", k.path, "error", err)
		return
	case err != nil:
		k.log.Error("cannot disarm the watchdog, so it may reset the machine", "device", k.path, "error", err)
	default:
		k.log.Info("disarmed the watchdog", "device", k.path)
		_ = os.Remove(k.marker) // if it stays, the next run disarms once more
	}
	k.device, k.timeout = nil, 0
}

func (k *Keeper) endInheritedCountdown() {
	path := k.inherited
	if k.inherited = ""; k.open(path) == nil {
		k.disarm()
	}
}

// verdict keeps quiet about a device that is neither required nor there for this user.
func (k *Keeper) verdict(t Turn, err error) (bar string) {
	if err == nil {
		k.told = ""
		return ""
	}
	problem := fmt.Sprintf("the watchdog %s is unusable: %v", t.Config.Device, err)
	level, consequence := hclog.Warn, "; going on without it"
	switch {
	case t.Config.Required:
		bar = problem + "; watchdog.mode is required, so give this user a working device or change the watchdog section"
		level, consequence = hclog.Error, "; this node cannot lead, because watchdog.mode is required"
	case t.Need != Feed:
		return ""
	case errors.Is(err, os.ErrNotExist), errors.Is(err, os.ErrPermission):
		level = hclog.Debug
	}
	if text := problem + consequence; text != k.told {
		k.told = text
		k.log.Log(level, text)
	}
	return bar
}

// Close disarms the device, for an agent that leaves on purpose.
func (k *Keeper) Close() {
	if k.device != nil {
		k.disarm()
	} else if k.inherited != "" {
		k.endInheritedCountdown()
	}
}
