package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/ledger"
)

func TestTwentyFailoversUnderPgbenchNeedNoCloneAndLeaveIdenticalTables(t *testing.T) {
	s, primary := begin(t, lab.Options{SmallSegments: true})
	s.run(s.Clients, "pgbench", "--initialize", "--quiet", "--host="+primary.IP)
	stopPgbench := s.startPgbench()
	defer stopPgbench()
	faults := []func(*lab.Host) error{
		func(h *lab.Host) error { return h.Kill(lab.PostgreSQL) },
		func(h *lab.Host) error { return h.CrashDiverged(s.ctx) },
		func(h *lab.Host) error { return h.Kill(lab.Postmaster) },
		func(h *lab.Host) error { return h.Isolate(s.ctx) },
		func(h *lab.Host) error { return h.Kill(lab.PostgreSQL) },
	}

	began := time.Now()
	for round := range 20 {
		primary = s.whole()
		done := s.sql(primary, "SELECT count(*) FROM pgbench_history")
		s.becomes(primary, "SELECT count(*) > 10 + "+done+" FROM pgbench_history", "t")
		s.must(faults[round%len(faults)](primary))
		s.successorOf(primary)
		s.must(primary.Mend(s.ctx))
	}
	stopPgbench()
	primary = s.end()
	s.noCloneSince(began)

	for _, table := range []string{"pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history", ledger.Table} {
		digest := fmt.Sprintf(`SELECT md5(string_agg(t::text, ',' ORDER BY t::text COLLATE "C")) FROM %s t`, table)
		for _, standby := range s.Others(primary) {
			s.eventually(func() error { return standby.Expect(s.ctx, digest, s.sql(primary, digest)) })
		}
	}
	s.must(primary.Expect(s.ctx, "SELECT (SELECT sum(abalance) FROM pgbench_accounts) = (SELECT sum(delta) FROM pgbench_history)", "t"))
}

// startPgbench keeps pgbench running on whichever node is the primary.
func (s *story) startPgbench() (stop func()) {
	var hosts []string
	for _, node := range s.Nodes {
		hosts = append(hosts, node.IP)
	}
	target := "host=" + strings.Join(hosts, ",") + " dbname=postgres target_session_attrs=read-write connect_timeout=2"
	ctx, cancel := context.WithCancel(s.ctx)
	var runner sync.WaitGroup
	runner.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			// Each failover ends it with an error.
			_, _ = s.Clients.Run(ctx, "pgbench", "--no-vacuum", "--client=2", "--rate=100", "--time=600", target)
		}
	})
	return func() {
		cancel()
		runner.Wait()
	}
}
