package e2e

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

func (s *story) postSwitchover(leader, candidate *lab.Host, credential *url.Userinfo) int {
	s.t.Helper()
	status, _, err := leader.Request(s.ctx, http.MethodPost, "/switchover", lab.SwitchoverBody(leader, candidate), credential)
	s.must(err)
	return status
}

func (s *story) ctl(args ...string) string {
	s.t.Helper()
	output, err := s.Ctl(s.ctx, args...)
	s.must(err)
	return output
}

func TestSwitchoverByRESTNeedsTheClusterSecret(t *testing.T) {
	s, primary := begin(t, lab.Options{})
	candidate, began := s.Others(primary)[1], time.Now()

	s.same("the answer with no credential", s.postSwitchover(primary, candidate, nil), http.StatusUnauthorized)
	s.same("the answer to a wrong password", s.postSwitchover(primary, candidate, url.UserPassword("pgbaton", "wrong")), http.StatusUnauthorized)
	s.undisturbed(primary)

	s.must(primary.Switchover(s.ctx, candidate))
	s.same("the primary", s.whole(), candidate)
	s.must(candidate.Switchover(s.ctx, nil))
	s.successorOf(candidate)
	s.end()
	s.noCloneSince(began)
}

func TestSwitchoverWithAConfiguredCredential(t *testing.T) {
	const user, password = "operator", "rest-7d1wz5"
	s, primary := begin(t, lab.Options{Local: lab.Settings{
		"restapi.authentication.username": user, "restapi.authentication.password": password,
	}})
	candidate := s.Others(primary)[0]

	s.same("the answer with no credential", s.postSwitchover(primary, candidate, nil), http.StatusUnauthorized)
	s.same("the answer to the operator", s.postSwitchover(primary, candidate, url.UserPassword(user, password)), http.StatusOK)
	s.same("the primary", s.whole(), candidate)
	s.ctl("switchover", "--force")
	s.successorOf(candidate)
	s.end()
	s.neverLogged(password)
}

func TestPgbatonctlListsAndSwitchesOver(t *testing.T) {
	s, primary := begin(t, lab.Options{})
	candidate := s.Others(primary)[1]
	s.listShows(primary)

	s.ctl("switchover", "--leader", primary.Name, "--candidate", candidate.Name, "--force")
	s.same("the primary", s.whole(), candidate)
	s.listShows(candidate)

	s.ctl("switchover", "--force")
	s.listShows(s.successorOf(candidate))
	s.end()
}

func (s *story) listShows(primary *lab.Host) {
	s.t.Helper()
	s.eventually(func() error {
		output := s.ctl("list", "--format", "json")
		var rows []struct{ Member, Role, State string }
		s.must(json.Unmarshal([]byte(output), &rows))
		right := 0
		for _, row := range rows {
			leads := row.Role == "Leader" && row.State == "running"
			follows := row.Role == "Quorum Standby" && row.State == "streaming"
			if row.Member == primary.Name && leads || row.Member != primary.Name && follows {
				right++
			}
		}
		return require(right == len(s.Nodes), "the list should show %s leading the others:\n%s", primary, output)
	})
	table := s.ctl("list")
	for _, node := range s.Nodes {
		s.must(require(strings.Contains(table, node.Name), "the table lacks %s:\n%s", node, table))
	}
}

func TestABystanderStaysInServiceAcrossASwitchover(t *testing.T) {
	s, primary := begin(t, lab.Options{})
	candidate, bystander := s.Others(primary)[0], s.Others(primary)[1]
	// Positions jump back to the segment's start, so go deep into one.
	const depth = 8 << 20
	s.sql(primary, "SELECT pg_switch_wal()", emitWAL(depth))
	s.whole()
	s.eventually(func() error { return s.inService(bystander, depth/2) })

	watching, stop := context.WithCancel(s.ctx)
	defer stop()
	var watcher errgroup.Group
	watcher.Go(func() (err error) {
		for ; err == nil && watching.Err() == nil; time.Sleep(5 * time.Millisecond) {
			err = s.inService(bystander, depth/2)
		}
		return err
	})
	s.must(primary.Switchover(s.ctx, candidate))
	s.whole()
	stop()
	s.must(watcher.Wait())
	s.end()
}

func (s *story) inService(standby *lab.Host, absurdLag uint64) error {
	if err := standby.Check(s.ctx, "/replica"); err != nil {
		return err
	}
	status, err := standby.Status(s.ctx)
	if err != nil || status.Lag == nil {
		return err
	}
	lag := *status.Lag
	return require(max(lag.ReceiveBytes, lag.ReplayBytes) < absurdLag && lag.Seconds >= 0, "%s shows a lag of %+v", standby, lag)
}
