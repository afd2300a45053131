package watchdog

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/config"
)

// A rig is a keeper and its fake driver and device.
type rig struct {
	*Keeper
	t     *testing.T
	turn  Turn
	calls []string
	said  bytes.Buffer

	checkErr, openErr, feedErr, disarmErr error
	fixedTimeout                          time.Duration
}

func newRig(t *testing.T, required bool) *rig {
	r := &rig{t: t, turn: Turn{TTL: 30 * time.Second, Config: config.Watchdog{On: true, Required: required, Device: "one", SafetyMargin: 5}}}
	r.startAgent(filepath.Join(t.TempDir(), "marker"))
	return r
}

func (r *rig) startAgent(marker string) {
	r.Keeper = New(r, marker, hclog.New(&hclog.LoggerOptions{Output: &r.said}))
}

func (r *rig) call(name string, err error) error {
	r.calls = append(r.calls, name)
	return err
}

func (r *rig) Check(string) error               { return r.checkErr }
func (r *rig) Open(path string) (Device, error) { return r, r.call("open "+path, r.openErr) }
func (r *rig) Feed() error                      { return r.call("feed", r.feedErr) }
func (r *rig) Disarm() error                    { return r.call("disarm", r.disarmErr) }
func (r *rig) SetTimeout(d time.Duration) (time.Duration, error) {
	return cmp.Or(r.fixedTimeout, d), r.call(fmt.Sprint(d), nil)
}

// step takes a turn a second later. bar is part of the reason not to lead, if there should be one.
func (r *rig) step(need Need, calls, bar string) {
	r.t.Helper()
	r.turn.At, r.turn.Need, r.calls = r.turn.At.Add(time.Second), need, nil
	gotBar := r.Step(r.turn)
	if got := strings.Join(r.calls, ", "); got != calls || (gotBar == "") != (bar == "") || !strings.Contains(gotBar, bar) {
		r.t.Fatalf("it did %q and bars with %q; want %q and %q", got, gotBar, calls, bar)
	}
}

func TestItIsFedOnlyWithAuthorityAndDisarmedOnlyAtRest(t *testing.T) {
	r := newRig(t, true)
	r.step(Starve, "", "")
	r.step(Rest, "", "")
	r.step(Feed, "open one, 25s, feed", "")
	r.step(Feed, "feed", "")
	r.step(Starve, "", "")
	r.step(Feed, "feed", "")
	r.step(Rest, "disarm", "")
	r.step(Rest, "", "")
}

func TestItFollowsTheSettings(t *testing.T) {
	r := newRig(t, false)
	r.step(Feed, "open one, 25s, feed", "")
	r.turn.TTL = 41 * time.Second
	r.step(Starve, "", "") // setting a timeout would feed it
	r.step(Feed, "36s, feed", "")
	r.turn.Config.SafetyMargin = -1
	r.step(Feed, "20s, feed", "")
	r.turn.Config.Device = "two"
	r.step(Feed, "disarm, open two, 20s, feed", "")
	r.turn.Config.On = false
	r.step(Feed, "disarm", "")
	r.step(Feed, "", "")
}

func TestAnAbsentDeviceMattersOnlyIfRequired(t *testing.T) {
	r := newRig(t, false)
	r.checkErr = os.ErrNotExist
	r.step(Rest, "", "")
	r.step(Feed, "", "")
	if r.said.Len() > 0 {
		t.Errorf("it logged %s", &r.said)
	}
	r.turn.Config.Required = true
	r.step(Rest, "", "does not exist")
	r.checkErr = nil
	r.step(Rest, "", "")
	r.turn.Config.SafetyMargin = 28
	r.step(Feed, "", "safety_margin")
}

func TestADeviceThatFailsBarsForATTL(t *testing.T) {
	r := newRig(t, true)
	r.openErr = os.ErrClosed
	r.step(Feed, "open one", "closed")
	r.step(Rest, "", "closed")
	r.openErr, r.turn.At = nil, r.turn.At.Add(r.turn.TTL)
	r.step(Rest, "", "")

	r.fixedTimeout = time.Minute
	r.step(Feed, "open one, 25s, disarm", "keeps to a timeout of 1m0s")
	r.turn.Config.Required = false
	r.step(Feed, "open one, 25s, feed", "")

	r.turn.Config.Required, r.feedErr = true, os.ErrClosed
	r.step(Feed, "feed", "")
	r.step(Feed, "disarm", "cannot be fed")
}

func TestADeviceWithNoWayOutIsFedAtRest(t *testing.T) {
	r := newRig(t, true)
	r.disarmErr = ErrNoWayOut
	r.step(Feed, "open one, 25s, feed", "")
	r.step(Rest, "disarm, feed", "")
	r.step(Rest, "feed", "")
	r.step(Starve, "", "")
}

func TestTheCountdownOfADeadAgentIsEndedOnlyAtRest(t *testing.T) {
	r := newRig(t, false)
	r.step(Feed, "open one, 25s, feed", "")
	r.startAgent(r.marker)
	r.step(Starve, "", "")
	r.step(Rest, "open one, disarm", "")
	r.step(Feed, "open one, 25s, feed", "")
	r.Close()
	r.startAgent(r.marker)
	r.step(Rest, "", "")
}

func TestAFileIsNotTakenForADevice(t *testing.T) {
	file := filepath.Join(t.TempDir(), "notes")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := (Linux{}).Open(file); err == nil {
		t.Error("it was opened")
	}
}
