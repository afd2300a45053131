package api

import (
	"slices"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// Risk says why the request could lose commits if no leader answers; nothing if it could not.
// It is for a client that asks a Patroni member, which would not say.
func (r FailoverRequest) Risk(view *cluster.View) string { return riskOfLoss(view, r.Candidate) }

// riskOfLoss says why a candidate may lack commits of a leader that is gone. In a
// synchronous mode a pgbaton candidate finds that out by itself, from the other standbys.
func riskOfLoss(view *cluster.View, candidate string) string {
	record, patroni := view.Record, view.RunsPatroni(candidate)
	mode := view.Settings.Mode
	if record != nil {
		mode = record.Mode
	}
	switch {
	case view.Settings.Remote.On:
	case record != nil && (record.Leader.Name == candidate || !patroni && record.Release.AwaitsEnd()):
	case mode == cluster.SyncOff:
		return "replication is asynchronous, and no leader answers"
	case patroni && (view.Patroni.Quorum > 0 || !slices.Contains(view.Patroni.Standbys, candidate)):
		return "no leader answers, and not every commit has waited for " + candidate
	}
	return ""
}
