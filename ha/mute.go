package ha

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// Neither Patroni, nor a standby leader, nor the server that it follows sends
// heartbeats. These rules make them up, by asking that server's PostgreSQL.

// sourceState is what is known of the server that is followed without heartbeats.
type sourceState struct {
	// server and term are what the rest is about.
	server  pgstate.Upstream
	term    uint64
	since   mono.Instant
	asking  bool
	stale   bool
	askedAt mono.Instant
	history wal.History
	err     error
}

// muteLeader returns the server to follow, and its member key if it has one.
func (n *Node) muteLeader() (pgstate.Upstream, *cluster.Member) {
	view, record := n.store.view, n.memory.Record
	member, live := view.Member(record.Leader.Name)
	switch {
	case n.leadsStandbyCluster():
		return n.remote(), nil
	case !live || view.Leader != member.Name || member.Name == n.opts.Name || record.Release != nil || n.memory.VotedUnder >= record.Generation:
	case slices.Contains([]cluster.Role{cluster.RolePrimary, cluster.RoleMaster, cluster.RoleStandbyLeader}, member.Role):
		return pgstate.Upstream{Name: member.Name, ConnURL: member.ConnURL}, member
	}
	return pgstate.Upstream{}, nil
}

func (n *Node) watchMuteLeader() Decision {
	f, s, source := &n.follower, &n.server, &n.source
	if !n.memory.Record.Mute() {
		return Decision{}
	}
	server, member := n.muteLeader()
	if server != source.server || n.term() != source.term {
		*source = sourceState{server: server, term: n.term(), since: n.now, asking: source.asking, stale: source.asking}
	}
	history := source.history
	if history == nil && server.Remote && (server.ConnURL == "" || source.err != nil && !errors.Is(source.err, errOtherSystem)) &&
		s.data.Condition == pgstate.Intact {
		history = s.data.History // the archive may serve while the server does not
	}
	n.identifySource(member)
	if history == nil && (!server.Remote || server.ConnURL != "") || server.Name == "" {
		f.heartbeat = nil
		return Decision{}
	}
	if history = history.WithCreators(n.memory.Lineage); history.Tip() != f.history.Tip() || f.history == nil {
		f.history, f.following = append(wal.History{}, history...), 0
	}
	if n.streamsFromMuteLeader() || server.ConnURL == "" {
		f.heardAt = n.now
		f.lag.leaderAt(s.seen.Received, n.now)
	}
	f.noteService(n.within(n.timeout(), f.heardAt), n.now)
	heartbeat := &Heartbeat{HasSlot: true, Slots: n.slotsByMemberKeys(), Notice: Notice{
		Term: n.term(), Writable: true,
		Checkpointed: member == nil || member.Checkpointed == nil && member.Timeline == f.history.Tip().Timeline,
	}}
	if f.needsRepair && !n.countsAsVoter() {
		heartbeat.Repairing = n.opts.Name
	}
	f.heartbeat = &Report{From: cluster.Voter{Name: server.Name}, ConnURL: server.ConnURL, Heartbeat: heartbeat}
	return Decision{}
}

// identifySource asks seldom while the stream shows that all is well, since each question takes a WAL sender.
func (n *Node) identifySource(member *cluster.Member) {
	source := &n.source
	interval := min(max(n.now.Sub(source.since)/4, 50*time.Millisecond), n.timeout()/2)
	if n.streamsFromMuteLeader() && (member == nil || member.Timeline <= source.history.Tip().Timeline) {
		interval = n.store.settings.LoopWait
	}
	if source.server.ConnURL != "" && !source.asking && !n.within(interval, source.askedAt) {
		source.asking, source.askedAt = true, n.now
		n.do(Identify{source.server})
	}
}

var errOtherSystem = errors.New("it belongs to another cluster, by its system identifier")

func (e Identified) applyTo(n *Node) {
	source := &n.source
	stale := source.stale || source.term != n.term()
	source.asking, source.stale = false, false
	switch {
	case stale:
	case e.Err != nil:
		source.err = e.Err
	case e.SystemID != n.memory.Record.SystemID:
		source.history, source.err = nil, errOtherSystem
	default:
		source.history, source.err, n.follower.heardAt = e.History, nil, n.now
		n.follower.lag.leaderAt(e.Flushed, n.now)
	}
}

func (n *Node) streamsFromMuteLeader() bool {
	return n.memory.Record.Mute() && n.source.term == n.term() && n.streamsOn(n.source.history.Tip())
}

// streamsOn reports whether WAL of a timeline arrives, which PostgreSQL allows only if what came before fits.
func (n *Node) streamsOn(branch wal.Branch) bool {
	seen := &n.server.seen
	return seen.State == pgstate.Standby && seen.Streaming && seen.Timeline == branch.Timeline && seen.Replayed > branch.Begin
}

func (n *Node) awaitMuteLeader() Decision {
	switch source := &n.source; {
	case source.err != nil && !n.within(n.timeout(), source.since):
		return troubled("waiting for %s: %v", source.server.Name, source.err)
	case source.server.Name != "":
		return busy("waiting to hear from %s", source.server.Name)
	}
	return busy("waiting for %s to take up the lead", n.memory.Record.Leader.Name)
}

func (n *Node) slotsByMemberKeys() []pgstate.Slot {
	if !n.store.settings.UseSlots {
		return nil
	}
	var slots []pgstate.Slot
	for _, address := range n.memory.Record.Members {
		slot := pgstate.Slot{Member: address.Name, Absent: true}
		if member, live := n.store.view.Member(address.Name); live {
			slot.Needs, slot.Absent, slot.Unwanted = cmp.Or(member.Replayed, member.Location), false, cluster.ReadTags(member.Tags).NoStream
		}
		slots = append(slots, slot)
	}
	return slots
}
