package ha

import (
	"cmp"
	"slices"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// A peer is another member, as this node knows it.
type peer struct {
	cluster.Address
	report  *Report
	heardAt mono.Instant
	// presentAt is when it last had a member key or was heard.
	presentAt mono.Instant
	// due says that it should be sent a report in this step.
	due bool
	// patroni says that it runs Patroni, so its reports are made up here.
	patroni bool
	callState
	// standbyState is kept by a leader.
	standbyState
}

// recent returns the peer's report, unless it has been silent for too long.
func (p *peer) recent(n *Node) *Report {
	if p == nil || !n.within(n.timeout(), p.heardAt) {
		return nil
	}
	return p.report
}

func (n *Node) peer(name string) *peer {
	for _, p := range n.peers {
		if p.Name == name {
			return p
		}
	}
	return nil
}

func (n *Node) meet(address cluster.Address) *peer {
	at, found := slices.BinarySearchFunc(n.peers, address.Name, func(p *peer, name string) int {
		return cmp.Compare(p.Name, name)
	})
	if !found {
		n.peers = slices.Insert(n.peers, at, &peer{Address: address, presentAt: n.now, due: true})
	}
	return n.peers[at]
}

// meetMembers brings the peers in line with the record and the member keys.
func (n *Node) meetMembers() {
	var recorded []cluster.Address
	if n.memory.Record != nil {
		recorded = n.memory.Record.Members
	}
	for _, member := range recorded {
		if member.Name != n.opts.Name {
			if p := n.meet(member); p.report == nil {
				p.Address = member
			}
		}
	}
	if n.store.view == nil {
		return
	}
	for i := range n.store.view.Members {
		if member := &n.store.view.Members[i]; member.Name != n.opts.Name {
			p := n.meet(cluster.Address{Name: member.Name})
			if patroni := member.Agent == nil; patroni != p.patroni {
				p.patroni, p.report, p.heardAt, p.due = patroni, nil, 0, true
			}
			p.APIURL, p.presentAt = member.APIURL, n.now
		}
	}
	n.peers = slices.DeleteFunc(n.peers, func(p *peer) bool {
		return n.now.Sub(p.presentAt) > n.store.settings.TTL && !names(recorded, p.Name)
	})
}

func names(members []cluster.Address, name string) bool {
	return slices.ContainsFunc(members, func(a cluster.Address) bool { return a.Name == name })
}

// Peers returns the members that the node may send reports to.
func (n *Node) Peers() []cluster.Address {
	var addresses []cluster.Address
	for _, p := range n.peers {
		if !p.patroni {
			addresses = append(addresses, p.Address)
		}
	}
	return addresses
}

func (e Heard) applyTo(n *Node) {
	report := e.Report
	if report.From.Name == n.opts.Name || report.From.Name == "" || n.store.view == nil || n.store.view.RunsPatroni(report.From.Name) {
		return
	}
	p := n.meet(cluster.Address{Name: report.From.Name, APIURL: report.APIURL})
	last := p.report
	if last != nil && last.Run == report.Run && last.Seq >= report.Seq {
		return
	}
	p.report, p.heardAt, p.presentAt, p.APIURL, p.patroni = report, n.now, n.now, report.APIURL, false
	data := &n.server.data
	// A write of our own must be learnt from etcd, or a winner would not know itself for one.
	if record := report.Record; record != nil && n.server.described && (record.Writer != n.opts.Run || n.store.write == nil) &&
		(data.Condition != pgstate.Intact || n.memory.Unborn || data.SystemID == record.SystemID) {
		n.adopt(record)
	}
	if last == nil || last.Run != report.Run {
		p.due = true
	}
	switch {
	case n.lead != nil:
		n.hearAsLeader(p, last)
	case report.Heartbeat != nil:
		p.due = true
		n.hearHeartbeat(report)
	}
}
