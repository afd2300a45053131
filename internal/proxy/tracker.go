package proxy

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/proxy/relay"
)

// maxEndpoints bounds what a wrong name or a wrong answer can cost.
const maxEndpoints = 128

// A tracker finds the members, listens to them all, and keeps the relay's routes up to date.
type tracker struct {
	options  *Options
	log      hclog.Logger
	relay    *relay.Relay
	inbox    chan func()
	resolver resolver
	// scope is the one configured, or else the first heard.
	scope  atomic.Pointer[string]
	health atomic.Pointer[Health]
	// calm says that every member answers where it is expected.
	calm atomic.Bool

	// These belong to the loop. Members' URLs come from the options, from etcd and from each other.
	stored, told []string
	endpoints    map[netip.AddrPort]*endpoint
	names        map[string]*name
	verdict      verdict
}

func newTracker(options *Options, to *relay.Relay) *tracker {
	t := &tracker{
		options: options, log: options.Log, relay: to, inbox: make(chan func(), 64), resolver: net.DefaultResolver,
		endpoints: map[netip.AddrPort]*endpoint{}, names: map[string]*name{},
	}
	if options.Scope != "" {
		t.scope.Store(&options.Scope)
	}
	t.health.Store(&Health{})
	return t
}

// tell has the loop make a change.
func (t *tracker) tell(ctx context.Context, change func()) {
	select {
	case t.inbox <- change:
	case <-ctx.Done():
	}
}

func (t *tracker) run(ctx context.Context) {
	for {
		t.findMembers(ctx)
		t.reroute(ctx)
		t.sweepNames()
		select {
		case change := <-t.inbox:
			change()
		case <-ctx.Done():
			return
		}
	}
}

func (t *tracker) findMembers(ctx context.Context) {
	var told []string
	for _, e := range t.endpoints {
		if e.inTouch {
			told = append(told, e.Members...)
		}
	}
	if slices.Sort(told); len(told) > 0 {
		t.told = slices.Compact(told)
	}
	// A member's own URL comes first, since its certificate may not have a name that many share.
	wanted := map[netip.AddrPort]*url.URL{}
	for _, text := range slices.Concat(t.stored, t.told, t.options.Members) {
		at, port, err := parseMember(text)
		if err != nil {
			continue
		}
		for _, address := range t.resolve(ctx, at.Hostname()) {
			if key := netip.AddrPortFrom(address, port); wanted[key] == nil {
				wanted[key] = at
			}
		}
	}
	for address, e := range t.endpoints {
		if wanted[address] == nil && !e.inTouch {
			e.stop()
			delete(t.endpoints, address)
		}
	}
	for address, at := range wanted {
		if e := t.endpoints[address]; e != nil {
			e.url.Store(at)
		} else if len(t.endpoints) < maxEndpoints {
			following, stop := context.WithCancel(ctx)
			e = &endpoint{address: address, stop: stop}
			e.url.Store(at)
			t.endpoints[address] = e
			go t.follow(following, e)
		}
	}
}

func parseMember(text string) (*url.URL, uint16, error) {
	at, err := url.Parse(text)
	if err == nil && at.Hostname() != "" && at.User == nil {
		usual, known := map[string]string{"http": "80", "https": "443"}[at.Scheme]
		if port, err := strconv.ParseUint(cmp.Or(at.Port(), usual), 10, 16); known && err == nil && port != 0 {
			return at, uint16(port), nil
		}
	}
	return nil, 0, errBadMember
}

// locate finds where a member's server is. Of several addresses it takes the
// first, unless the primary's sessions use another.
func (t *tracker) locate(ctx context.Context, e *endpoint) {
	host, portText, _ := net.SplitHostPort(e.Address) // what is wrong has no port
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || host == "" {
		e.server = relay.Server{}
		return
	}
	addresses := t.resolve(ctx, host)
	if host == e.url.Load().Hostname() && !slices.Contains(addresses, e.address.Addr()) {
		addresses = []netip.Addr{e.address.Addr()} // it answers there, whatever DNS has come to say
	}
	chosen := max(0, slices.Index(addresses, t.relay.Routes().Leader.Address.Addr()))
	var server relay.Server
	if len(addresses) > 0 {
		server = relay.Server{Name: e.Name, Address: netip.AddrPortFrom(addresses[chosen], uint16(port))}
	}
	if server != e.server || !e.source.IsValid() {
		e.server, e.source, e.beside = server, sourceFor(server.Address), isOwn(server.Address.Addr())
	}
}

func (t *tracker) reroute(ctx context.Context) {
	now := time.Now()
	var reports []report
	for _, e := range t.endpoints {
		if e.Announcement != nil {
			t.locate(ctx, e)
			e.noteStarvation(t.verdict.location(), now)
			reports = append(reports, e.report)
		}
	}
	slices.SortFunc(reports, byName)
	t.verdict = judge(t.verdict, reports, now)
	routes, old := route(t.verdict, reports, t.options, now), t.relay.Routes()
	if !reflect.DeepEqual(routes, old) {
		t.relay.Route(routes)
	}
	if text := describe(routes); text != describe(old) {
		t.log.Info(text)
	}
	t.health.Store(t.describeHealth(routes))
	t.calm.Store(routes.Open && len(reports) == len(t.endpoints) && !slices.ContainsFunc(reports, func(r report) bool { return !r.usable() }))
}

func describe(routes *relay.Routes) string {
	writes := "writes wait for a primary"
	if routes.Open {
		writes = fmt.Sprintf("writes go to %s at %v", routes.Leader.Name, routes.Leader.Address)
	}
	var names []string
	for _, server := range routes.Replicas {
		names = append(names, server.Name)
	}
	if len(names) == 0 {
		return writes + "; no standby is fit for reads"
	}
	return writes + "; reads go to " + strings.Join(names, ", ")
}
