package proxy

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/proxy/relay"
)

var now = time.Unix(1e9, 0)

// says is a member's word, just heard, that leader leads in term.
func says(name string, term uint64, leader string, changes ...func(*report)) report {
	r := report{
		Announcement: &api.Announcement{Name: name, Term: term, Leader: leader, Writable: name == leader, Readable: name != leader, Lag: &cluster.Lag{}},
		heardAt:      now, inTouch: true,
		server: relay.Server{Name: name, Address: netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, name[0]}), 5432)},
	}
	for _, change := range changes {
		change(&r)
	}
	return r
}

func silent(r *report)     { r.inTouch = false }
func longSilent(r *report) { r.inTouch, r.heardAt = false, now.Add(-time.Hour) }
func unready(r *report)    { r.Writable, r.Readable = false, false }
func opening(r *report)    { r.Writable, r.Opening = false, true }
func rebuilt(r *report)    { r.SystemID = "another" }
func atA(r *report)        { r.server.Address = says("a", 0, "").server.Address }
func patroni(r *report)    { r.polled, r.Term, r.Timeline = true, 0, 9 }

func TestWhoLeadsAfterA(t *testing.T) {
	for story, c := range map[string]struct {
		reports []report
		want    string
	}{
		"its agent is down":                   {[]report{says("a", 5, "a", longSilent), says("b", 5, "a")}, "a"},
		"nobody is left to hear from":         {nil, "a"},
		"its agent has just started":          {[]report{says("a", 5, "a", unready)}, "a, held"},
		"it restarts in a new term":           {[]report{says("a", 7, "a", unready), says("b", 7, "a")}, "a, held"},
		"another has won but is not promoted": {[]report{says("a", 5, "a", silent), says("b", 7, "b", unready)}, "nobody"},
		"a successor awaits its voters":       {[]report{says("a", 5, "a", silent), says("b", 7, "b", opening)}, "b"},
		"that successor is itself replaced":   {[]report{says("b", 7, "b", opening), says("c", 9, "c", unready)}, "nobody"},
		"a third member knows of a successor": {[]report{says("a", 5, "a"), says("c", 7, "b")}, "nobody"},
		"a successor speaks before it stops":  {[]report{says("a", 5, "a"), says("b", 7, "b")}, "b"},
		"it has become a standby":             {[]report{says("a", 0, "")}, "nobody"},
		"a standby is given its address":      {[]report{says("b", 5, "a", atA)}, "nobody"},
		"an older primary wakes":              {[]report{says("a", 5, "a", silent), says("b", 3, "b")}, "a"},
		"the cluster is restored from backup": {[]report{says("a", 5, "a", longSilent), says("b", 1, "b")}, "b"},
		"a namesake cluster appears":          {[]report{says("b", 9, "b", rebuilt), says("a", 5, "a")}, "a"},
		"Patroni takes over":                  {[]report{says("a", 5, "a", silent), says("b", 0, "b", patroni), says("c", 5, "a")}, "b"},
	} {
		v, got := judge(verdict{leader: new(says("a", 5, "a")), open: true}, c.reports, now), "nobody"
		if v.leader != nil {
			got = v.leader.Name + map[bool]string{false: ", held"}[v.open]
		}
		if got != c.want {
			t.Errorf("%s: the leader is %s, not %s", story, got, c.want)
		}
	}
}

func TestStandbysAreHeldToTheLagLimit(t *testing.T) {
	at := func(r *report) { r.Location = 8 << 20 }
	reports := []report{
		says("a", 5, "a", at), says("b", 5, "a", at),
		says("c", 5, "a", at, func(r *report) { r.Lag.ReplayBytes = 2 << 20 }),
		says("d", 5, "a", at, func(r *report) { r.Lag.Seconds = 3 }),
		// It is cut off from the leader, and thinks that it lacks nothing.
		says("e", 5, "a", func(r *report) { r.Location, r.starvedAt = 1, now.Add(-time.Minute) }),
		says("f", 5, "a", at, func(r *report) { r.Lag = nil }),
		says("g", 5, "a", at, silent), says("h", 5, "a", at, rebuilt),
	}
	for limit, want := range map[string]string{"1MB": "[b d]", "2s": "[b c]", "1GB": "[b c d e]"} {
		var options Options
		if err := options.MaxLag.Set(limit); err != nil {
			t.Fatal(err)
		}
		var names []string
		for _, server := range route(judge(verdict{}, reports[:1], now), reports, &options, now).Replicas {
			names = append(names, server.Name)
		}
		if fmt.Sprint(names) != want {
			t.Errorf("within %s are %v, not %s", limit, names, want)
		}
	}
	for _, bad := range []string{"", "-1s", "soon"} {
		if new(LagLimit).Set(bad) == nil {
			t.Errorf("%q is taken for a limit", bad)
		}
	}
}

func TestOnlyRulesThatMatchTheProxyCount(t *testing.T) {
	loopback := []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
	subnet := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")}
	for _, c := range []struct {
		source string
		beside bool
		told   *api.Passwordless
		want   string
	}{
		{"127.0.0.1", true, &api.Passwordless{Trust: loopback}, "{false false [127.0.0.1/32]}"},
		{"127.0.0.1", true, &api.Passwordless{Ident: loopback}, "{false true []}"},
		{"10.0.0.1", true, &api.Passwordless{Trust: loopback, Ident: loopback}, "{false false []}"},
		{"10.0.0.1", true, nil, "{true false []}"},
		{"10.0.0.9", false, nil, "{false false []}"},
		// Behind NAT, and behind a reverse proxy for the REST API.
		{"172.17.0.2", false, &api.Passwordless{Caller: netip.MustParseAddr("10.0.0.9"), Trust: subnet}, "{false false [10.0.0.0/24]}"},
		{"10.0.0.9", false, &api.Passwordless{Caller: netip.MustParseAddr("127.0.0.1"), Trust: loopback}, "{false false []}"},
	} {
		r := says("a", 1, "a", func(r *report) { r.source, r.beside, r.Passwordless = netip.MustParseAddr(c.source), c.beside, c.told })
		// The same member, heard over IPv6, tells of none of these rules.
		overIPv6 := r
		if c.told != nil {
			r.rules = *c.told
		}
		for _, heard := range []report{r, overIPv6} {
			if got := fmt.Sprint(heard.trust([]report{r, overIPv6})); got != c.want {
				t.Errorf("from %s, told %v: %s, not %s", c.source, c.told, got, c.want)
			}
		}
	}
}
