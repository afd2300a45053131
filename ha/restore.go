package ha

import "github.com/pgbaton/pgbaton/internal/pgstate"

// archiveName is the upstream of data that was restored with no leader.
const archiveName = "the archive"

// restoreAlone fills an empty directory from a backup while no leader is heard,
// and replays the archive to its end. The new data is no voter, so no election waits for it.
func (n *Node) restoreAlone() Decision {
	f, s := &n.follower, &n.server
	if !n.opts.RestoresAlone || n.paused() || n.within(n.timeout(), max(f.heardAt, n.store.knownAt)) ||
		n.memory.Record.Quorum.Has(n.self()) || n.leadsStandbyCluster() {
		return Decision{}
	}
	switch {
	case s.data.Condition == pgstate.Empty:
		f.cloning = nil
		return n.run(Clone{}, busy("restoring from a backup: I have no data, and there is no leader to copy"))
	case !s.running && s.data.Restoring && len(n.memory.Lineage) == 0:
		setup := n.detachedSetup()
		setup.Upstream.Name = archiveName
		return n.start(Start{Setup: setup}, busy("starting PostgreSQL on the restored backup"))
	case s.setupTurn != 0 && s.setup.Upstream.Name == archiveName &&
		(s.seen.State != pgstate.Standby || n.within(n.store.settings.StandbyStallTimeout, f.lag.movedAt)):
		return busy("replaying the archive, since there is no leader to follow")
	}
	return Decision{}
}
