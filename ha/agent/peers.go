package agent

import (
	"context"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/peer"
	"github.com/pgbaton/pgbaton/internal/wal"
)

func (a *agent) connectPeers() {
	a.peers = peer.NewSender[ha.Report](a.store.Prefix(), func() peer.Identity {
		return peer.Identity{Credential: api.SecretCredential(a.Secret()), TLS: api.ClientTLS(a.Local())}
	}, a.log)
}

// hear holds a record from a member to the same checks as one from etcd: the
// rules would keep it on disk.
func (a *agent) hear(report *ha.Report) {
	if report.Record != nil {
		if err := report.Record.Check(); err != nil {
			a.server.WarnSparingly("ignoring a member's report, for the record in it", "member", report.From.Name, "error", err)
			return
		}
	}
	a.peers.Heard(report.From.Name)
	a.post(ha.Heard{Report: report})
}

// Secret implements api.Node.
func (a *agent) Secret() string {
	if secret := a.secret.Load(); secret != nil {
		return *secret
	}
	return ""
}

// client returns a client for another member's REST API, which may be Patroni's.
func (a *agent) client(apiURL string) api.Client {
	local := a.Local()
	return api.Client{URL: apiURL, Credential: local.Ctl.Auth, TLS: api.ClientTLS(local)}
}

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
