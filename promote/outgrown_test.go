package promote

import (
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
)

func TestOutgrownStandbyIsDrainedAndPromoted(t *testing.T) {
	a := postgrestest.Primary(t)
	b := a.Standby(t, "b")
	a.Config.ClusterWide["max_connections"] = "120"
	a.SetConfig(a.Config)
	a.Must(a.Stop(a.Ctx, time.Minute))
	a.Must(a.Start(a.Ctx, pgstate.Setup{}, true))
	a.AwaitState(pgstate.Primary)
	a.SQL(`CREATE TABLE public.late AS SELECT 1`)
	flushed := a.Observe(a.Ctx).Flushed
	b.Await("the last commit", func(o pgstate.Observation) bool { return o.Outgrown && o.Received >= flushed })
	a.Must(a.Stop(a.Ctx, 0))

	_, err := Drain(b.Ctx, b.Server, detached)
	b.Must(err)
	_, err = Promote(b.Ctx, b.Server, pgstate.Setup{})
	b.Must(err)
	if got := b.SQL(`SELECT current_setting('max_connections') FROM public.late`); got != "120" {
		t.Errorf("the new primary gives %q", got)
	}
}
