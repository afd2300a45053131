package subscriptions

import (
	"errors"
	"testing"
)

func TestAFailedHoldIsARisk(t *testing.T) {
	for failure, safe := range map[error]bool{errors.New("too many clients"): false, errLocked: true} {
		if why := risk(Situation{Synchronous: true}, Subscription{Commit: "on", Reachable: true}, failure); (why == "") != safe {
			t.Errorf("%v: risk %q", failure, why)
		}
	}
}

func TestPlan(t *testing.T) {
	usual, closed := Situation{Synchronous: true}, Situation{Synchronous: true, Closed: true}
	at := func(commit string, waits ...string) Subscription {
		return Subscription{Commit: commit, Reachable: true, Running: true, Waits: waits}
	}
	before := []Subscription{at("on", "7 100")}
	for name, c := range map[string]struct {
		situation Situation
		now       Subscription
		want      action
		safe      bool
	}{
		"the default":             {usual, at("off"), secure, false},
		"local":                   {usual, at("local"), secure, false},
		"in a standby's memory":   {usual, at("remote_write"), secure, false},
		"another word for on":     {usual, at("TRUE"), 0, true},
		"stricter than needed":    {usual, at("remote_apply"), 0, true},
		"busy":                    {usual, at("on", "7 101"), 0, true},
		"stalled":                 {usual, at("on", "8 99", "7 100"), hold, true},
		"restarted":               {closed, at("on"), stopAndHold, true},
		"restarted, no worker":    {closed, Subscription{Commit: "on", Reachable: true}, 0, true},
		"a database out of use":   {usual, Subscription{Commit: "off"}, 0, false},
		"opted out":               {Situation{Synchronous: true, OptedOut: true}, at("off"), 0, false},
		"opted out, but waiting":  {Situation{Synchronous: true, OptedOut: true}, at("on", "7 100"), 0, true},
		"asynchronous":            {Situation{}, at("off"), 0, false},
		"asynchronous, though on": {Situation{}, at("on"), 0, false},
	} {
		var got action
		for _, s := range plan(c.situation, []Subscription{c.now}, before) {
			got = s.action
		}
		if why := risk(c.situation, c.now, nil); got != c.want || (why == "") != c.safe {
			t.Errorf("%s: action %d, not %d; risk %q", name, got, c.want, why)
		}
	}
}
