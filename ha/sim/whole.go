package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// primary returns the host that clients are sent to, or nil.
func (w *world) primary() *host {
	for _, h := range w.hosts {
		if h.routedWrites() && h.server.takesWrites() {
			return h
		}
	}
	return nil
}

// flaw says what keeps the cluster from being whole, and on which host; it is
// empty if nothing does.
func (w *world) flaw() (string, *host) {
	primary, keys := w.primary(), &w.etcd.keys
	if primary == nil {
		return "there is no primary", nil
	}
	record := keys.Record
	if keys.Leader != primary.name || record == nil || record.Leader.DataID != primary.data.id || record.Store != w.etcd.id {
		return "etcd does not name the primary", primary
	}
	eligible := 0
	for _, h := range w.hosts {
		if h == primary {
			continue
		}
		s := h.server
		if h.agent == nil || !s.answers() || s.state != pgstate.Standby || s.receiver == nil || s.receiver.from != primary.server || s.receiver.stuck {
			return "a standby is not streaming", h
		}
		if !h.agent.status.Readable && !h.tags.NoLoadBalance {
			return "a standby serves no reads", h
		}
		if h.tags.SyncPriority > 0 {
			eligible++
		} else if record.Quorum.Lists(h.name) {
			return "a nosync standby is a voter", h
		}
	}
	for _, voter := range record.Quorum.Voters {
		if h := w.host(voter.Name); h.data.id != voter.DataID {
			return "a voter's data is gone", h
		}
	}
	voters, acks := expectedQuorum(keys.Settings, eligible)
	switch {
	case w.pooler.paused && !w.pooler.byOperator:
		return "PgBouncer is left paused", nil
	case len(record.Quorum.Voters) != voters || record.Quorum.Acks != acks && voters > 0:
		return "the voters are not what the mode asks for", primary
	case (keys.LeaderLease == 0) != (voters > 0 && !keys.Settings.Paused):
		return "the leader key is armed when it should not be, or the reverse", primary
	case voters > 0 && primary.server.setup.StandbyList != record.Quorum.StandbyList(keys.Settings.Mode):
		return "the standby list is not the record's", primary
	case slices.ContainsFunc(w.hosts, func(h *host) bool { return h.data.old != nil || h.agent.job != nil }):
		return "a job or a replaced directory is left", nil
	}
	return "", nil
}

// expectedQuorum is what the manual says that each mode comes to.
func expectedQuorum(settings cluster.Settings, eligible int) (voters, acks int) {
	switch settings.Mode {
	case cluster.SyncOn:
		acks = min(max(settings.SyncNodeCount, 1), eligible)
		return acks, acks
	case cluster.SyncQuorum:
		if acks = settings.SyncNodeCount; acks == 0 {
			acks = (eligible + 1) / 2
		}
		return eligible, min(acks, eligible)
	}
	return 0, 0
}

func (w *world) whole() bool {
	flaw, _ := w.flaw()
	return flaw == ""
}

func (w *world) explainFlaw() string {
	flaw, where := w.flaw()
	if flaw == "" {
		flaw = "a commit does not reach every node"
	}
	lines := []string{flaw}
	if where != nil {
		lines[0] += " (" + where.name + ")"
	}
	for _, h := range w.hosts {
		if h.agent == nil {
			lines = append(lines, h.name+" has no agent")
		} else {
			lines = append(lines, h.name+": "+h.agent.decision.String())
		}
	}
	return strings.Join(lines, "\n\t")
}

// stranded reports whether safety forbids any primary: the last leader has
// lost its data, and nobody else who may lead can be shown to hold every commit.
func (w *world) stranded() bool {
	record, stored := w.audit.record, w.etcd.keys.Record
	rolledBack := record != nil && (stored != record || stored.Store != w.etcd.id)
	if known := w.newestRemembered(); rolledBack && known != nil {
		record = known // a write that nobody heard of is gone with etcd
	}
	intact := func(v cluster.Voter) bool {
		d := w.host(v.Name).data
		return d.usable() && d.id == v.DataID
	}
	mayLead := func(h *host) bool {
		d := h.data
		recycledPast := func(other *host) bool { return other.data != nil && other.data.oldest > d.tip.end }
		return d.usable() && (d.tip.holds(w.audit.owed) || !slices.ContainsFunc(w.hosts, recycledPast)) &&
			(record.Mode != cluster.SyncOff || record.Release != nil || len(record.Failsafe) == 0 || slices.Contains(record.Failsafe, h.name)) &&
			d.needs == nil && h.tags.FailoverPriority > 0 &&
			d.tip.timeline.id() == record.Branch.Timeline && d.tip.timeline.creator == record.Branch.Creator &&
			(record.Mode != cluster.SyncOff || d.tip.end.Behind(w.audit.furthest) <= w.etcd.keys.Settings.MaximumLagOnFailover)
	}
	switch {
	case record == nil || intact(record.Leader):
		return false
	case rolledBack || !slices.ContainsFunc(w.hosts, mayLead):
		return true
	case record.Mode == cluster.SyncOff:
		return false
	}
	electors := 0
	for _, voter := range record.Quorum.Voters {
		if intact(voter) {
			electors++
		}
	}
	return record.Quorum.Acks == 0 || electors < record.Quorum.Electors()
}

func (w *world) newestRemembered() (newest *cluster.Record) {
	for _, h := range w.hosts {
		if r := h.memory.Record; r != nil && (newest == nil || r.Generation > newest.Generation) {
			newest = r
		}
	}
	return newest
}

// recoveryBound is how long a cluster has to become whole once faults stop.
const recoveryBound = 3 * time.Minute

// becomeWhole runs until the cluster is whole and has shown it with a commit
// that reaches every node.
func (w *world) becomeWhole() bool {
	end := w.now + recoveryBound
	if record := w.audit.record; record != nil {
		if d := w.host(record.Leader.Name).data; d != nil && d.corrupt {
			end += w.etcd.keys.Settings.PrimaryStartTimeout // which it may be given, and never use
		}
	}
	for ; !w.audit.over(); w.runUntil(100*ms, nil) {
		switch {
		case w.whole() && w.commitsEverywhere():
			w.audit.unfenced = false
			return true
		case !w.rough && w.stranded():
			w.runUntil(5*time.Second, nil)
			if w.stranded() {
				w.excuse("the last leader lost its disk, and no node that may lead provably holds every commit")
			}
		case w.now >= end:
			w.violate(notWhole, "%s", w.explainFlaw())
		}
	}
	return false
}

func (w *world) commitsEverywhere() bool {
	commit := w.primary().server.commit(recordSize)
	lacks := func(h *host) bool { return h.data == nil || !h.data.applied.holds(commit) }
	return commit != nil && w.runUntil(time.Second, func() bool {
		return w.audit.owed.holds(commit) && !slices.ContainsFunc(w.hosts, lacks)
	}) && w.whole()
}
