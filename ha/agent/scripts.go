package agent

import (
	"context"
	"errors"

	"github.com/pgbaton/pgbaton/ha"
)

func (a *agent) startCallbacks() {}

func (a *agent) runHook(context.Context, ha.Hook) error { return errors.ErrUnsupported }

func (a *agent) bootstrap(ctx context.Context) error {
	return a.server.Bootstrap(ctx, a.Local().Bootstrap)
}

func (a *agent) clone(ctx context.Context, job ha.Clone) error {
	return a.repairer.Clone(ctx, job.From, job.AfterFailedRewind)
}
