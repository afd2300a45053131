package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

const currentTimeline = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)"

func TestRestartKeepsTheRoleAndTheTimeline(t *testing.T) {
	s, primary := begin(t, lab.Options{})
	for _, node := range s.Nodes {
		before := s.startedAt(node)
		s.ask(node, http.MethodPost, "/restart", "{}", http.StatusOK)
		s.must(require(s.startedAt(node) != before, "%s was not restarted", node))
		s.same("the primary", s.whole(), primary)
	}
	s.same("the timeline", s.sql(primary, currentTimeline), "00000001")
	s.end()
}

func TestOrdersAreCarriedOutInAPause(t *testing.T) {
	s, primary := begin(t, lab.Options{})
	candidate, other := s.Others(primary)[0], s.Others(primary)[1]
	s.pause(primary, true)
	s.switchOverByREST(primary, candidate)
	s.eventually(func() error { return candidate.Feeds(s.ctx, primary, other) })

	asked := time.Now()
	s.ask(other, http.MethodPost, "/reinitialize", "{}", http.StatusOK)
	s.logs(other, asked, "cloning")
	s.eventually(func() error { return candidate.Feeds(s.ctx, primary, other) })
	s.ask(primary, http.MethodPost, "/restart", "{}", http.StatusOK)
	s.eventually(func() error { return require(len(s.voters()) == 2, "the standbys are not voters again") })

	s.must(candidate.Kill(lab.PostgreSQL))
	s.commitsWait()
	s.ask(other, http.MethodPost, "/failover", fmt.Sprintf(`{"candidate":%q}`, other.Name), http.StatusOK)
	s.same("the writer", s.acknowledged(), other)
	s.pause(other, false)
	s.end()
}

func TestFailoverThatMayLoseCommitsNeedsConsent(t *testing.T) {
	s, primary := begin(t, lab.Options{SeparateEtcd: true})
	survivor, absent := s.Others(primary)[0], s.Others(primary)[1]
	s.mayLoseCommits = true
	request := fmt.Sprintf(`{"candidate":%q}`, survivor.Name)
	consent := fmt.Sprintf(`{"candidate":%q,"accept_data_loss":true}`, survivor.Name)

	s.must(absent.Lose(s.ctx))
	s.must(primary.Lose(s.ctx))
	refusal := s.ask(survivor, http.MethodPost, "/failover", request, http.StatusPreconditionFailed)
	s.must(require(strings.Contains(refusal, "could lose"), "the refusal does not say why: %s", refusal))
	s.commitsWait()

	s.ask(survivor, http.MethodPost, "/failover", consent, http.StatusOK)
	s.same("the writer", s.acknowledged(), survivor)
	s.must(primary.Mend(s.ctx))
	s.must(absent.Mend(s.ctx))
	s.same("the primary", s.end(), survivor)
}

func TestFailsafeKeepsAnAsynchronousPrimaryWithoutEtcd(t *testing.T) {
	s, primary := begin(t, lab.Options{Nodes: 2, Dynamic: lab.Settings{"synchronous_mode": false, "failsafe_mode": true, "ttl": 20}})
	s.mayLoseCommits = true
	s.StopEtcd()
	s.throughout(22*time.Second, func() error { return primary.Expect(s.ctx, "SELECT pg_is_in_recovery()", "f") })
	s.undisturbed(primary)

	s.must(s.Others(primary)[0].Isolate(s.ctx))
	s.eventually(func() error {
		return require(primary.Check(s.ctx, "/primary") != nil, "%s leads with neither etcd nor its standby", primary)
	})
	s.must(s.Others(primary)[0].Reconnect(s.ctx))
	s.must(s.StartEtcd())
	s.end()
}
