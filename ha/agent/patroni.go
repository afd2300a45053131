package agent

import (
	"context"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/wal"
)

func (a *agent) callPatroni(call ha.Call) ha.Called {
	ctx, cancel := context.WithTimeout(a.ctx, callTimeout)
	defer cancel()
	client, result := a.client(call.To.APIURL), ha.Called{Name: call.To.Name}
	if call.Failsafe {
		result.Err = client.Failsafe(ctx, a.Snapshot().Member)
		return result
	}
	status, err := client.Status(ctx)
	switch {
	case err != nil || status.WAL == nil:
		result.Err = err
	case status.WAL.Location != 0:
		result.Primary = status.Agent == nil
	case status.WAL.StandbyWAL != nil && status.Timeline != 0:
		result.End = wal.Position{Timeline: status.Timeline, LSN: max(status.WAL.Received, status.WAL.Replayed)}
	}
	return result
}
