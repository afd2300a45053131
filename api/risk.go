package api

import "github.com/pgbaton/pgbaton/internal/cluster"

// Risk says why the request could lose commits if no leader answers; nothing if it could not.
// It is for a client that asks a Patroni member, which would not say.
func (r FailoverRequest) Risk(view *cluster.View) string { return riskOfLoss(view, r.Candidate) }
