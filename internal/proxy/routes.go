package proxy

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/proxy/relay"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// termMemory is how long the term that a silent member told still counts. It
// outlasts any word delayed in a stream, and yet lets a rebuilt cluster count from one.
const termMemory = 10 * time.Second

// A report is a member's last word.
type report struct {
	*api.Announcement
	heardAt time.Time
	// inTouch is false once the stream has ended or fallen silent.
	inTouch bool
	// displaced says that a member of another cluster has since answered at its address.
	displaced bool
	// polled says that it comes from health checks.
	polled bool
	// server has no address while its name does not resolve.
	server relay.Server
	// source is the address from which the proxy reaches the server.
	source netip.Addr
	// rules are the last that it told. They stand while it cannot tell.
	rules api.Passwordless
	// beside says that the server is on the proxy's host.
	beside bool
	// starvedAt is since when it has received none of the WAL that it lacks; zero if it lacks none.
	starvedAt time.Time
}

func (r *report) leads() bool  { return r.Writable || r.Opening || r.StandbyLeader }
func (r *report) usable() bool { return r.inTouch && r.server.Address.IsValid() }

// supersedes reports whether r knows that another has taken over from a leader.
func (r *report) supersedes(leader *report) bool {
	return !leader.polled && r.SystemID == leader.SystemID && r.Term > leader.Term && r.Leader != leader.Name
}

// A verdict says who leads.
type verdict struct {
	// leader is its last word as the leader; nil for none.
	leader *report
	open   bool
}

// judge picks the leader. Silence changes nothing, since an agent may restart
// under its server: a leader goes only when some member says that it has.
func judge(last verdict, reports []report, now time.Time) verdict {
	superseded := func(leader *report) bool {
		return slices.ContainsFunc(reports, func(r report) bool { return now.Sub(r.heardAt) < termMemory && r.supersedes(leader) })
	}
	var best *report
	for i := range reports {
		if r := &reports[i]; r.usable() && r.leads() && !superseded(r) && (best == nil || outranks(r, best, last.leader)) {
			best = r
		}
	}
	switch {
	case best != nil:
		return verdict{leader: best, open: true}
	case last.leader == nil || superseded(last.leader):
		return verdict{}
	}
	for _, r := range reports {
		switch {
		case r.Name != last.leader.Name && r.server.Address != last.leader.server.Address:
			// It is neither the leader, nor a member that has been given the leader's address.
		case r.inTouch && r.Readable:
			return verdict{}
		case r.inTouch || r.displaced:
			last.open = false
		}
	}
	return last
}

func outranks(r, rival, incumbent *report) bool {
	if r.SystemID != rival.SystemID || r.Term == rival.Term && r.Timeline == rival.Timeline {
		return incumbent != nil && r.server == incumbent.server
	}
	if r.polled || rival.polled {
		return r.Timeline > rival.Timeline
	}
	return r.Term > rival.Term
}

// route turns a verdict and the members' reports into routes.
func route(v verdict, reports []report, options *Options, now time.Time) *relay.Routes {
	routes := &relay.Routes{Open: v.open, Trust: map[relay.Server]relay.Trust{}}
	guard := func(r *report) {
		if !options.AllowTrust {
			routes.Trust[r.server] = r.trust(reports)
		}
	}
	if v.leader != nil {
		routes.Leader = v.leader.server
		guard(v.leader)
	}
	for _, r := range reports {
		if !r.usable() || slices.Contains(routes.Heard, r.server) {
			continue
		}
		routes.Heard = append(routes.Heard, r.server)
		ours := v.leader == nil || r.SystemID == v.leader.SystemID && r.server != v.leader.server
		if ours && r.Readable && options.MaxLag.admits(&r, v.location(), now) {
			routes.Replicas = append(routes.Replicas, r.server)
			guard(&r)
		}
	}
	return routes
}

func (v verdict) location() wal.LSN {
	if v.leader == nil {
		return 0
	}
	return v.leader.Location
}

// trust is what the member's server grants to the proxy's address. A member that is
// heard at several addresses tells, at each, only the rules for that way in.
func (r *report) trust(reports []report) relay.Trust {
	trust := relay.Trust{Unknown: !r.source.IsValid() || r.beside && r.Passwordless == nil}
	for _, other := range append([]report{*r}, reports...) {
		if other.server != r.server {
			continue
		}
		for _, network := range other.rules.Trust {
			if other.comesFrom(network) {
				trust.Networks = append(trust.Networks, network)
			}
		}
		trust.Ident = trust.Ident || slices.ContainsFunc(other.rules.Ident, other.comesFrom)
	}
	slices.SortFunc(trust.Networks, netip.Prefix.Compare)
	trust.Networks = slices.Compact(trust.Networks)
	return trust
}

// comesFrom reports whether the server sees the proxy in a network. Behind NAT only the member
// knows from where that is, but loopback is then merely something in front of its REST API.
func (r *report) comesFrom(network netip.Prefix) bool {
	seen := r.rules.Caller
	return network.Contains(r.source) || !r.beside && !seen.IsLoopback() && seen.Is4() == r.source.Is4() && network.Contains(seen)
}

func byName(a, b report) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), a.server.Address.Compare(b.server.Address), b.heardAt.Compare(a.heardAt))
}
