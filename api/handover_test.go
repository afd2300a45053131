package api

import (
	"errors"
	"fmt"
	"testing"

	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

func TestScheduledSwitchover(t *testing.T) {
	_, b := newPair(t)
	at := func(when string) string {
		return fmt.Sprintf(`POST /switchover {"leader":"a","member":"b","scheduled_at":%q}`, when)
	}
	b.answers(t, "DELETE /switchover", 404)
	for when, code := range map[string]int{
		"2130-01-01T10:00": 400, "2130-01-01": 400, "2001-01-01T10:00Z": 422, "soon": 422, "2130-13-01T10:00Z": 422,
		"2130-01-01 10:00:00.5 +0100": 202, "2130-01-01T10:00+01": 202, "21300101T1000Z": 202, "2130-01-01 10:00 UTC": 202,
	} {
		b.answers(t, at(when), code)
	}
	b.answers(t, at("2130-01-01T10:00+01:00"), 202, "Switchover scheduled")
	b.answers(t, "GET /cluster", 200, `"scheduled_switchover":{"at":"2130-01-01T10:00:00+01:00","from":"a","to":"b"}`)
	b.failure = dcs.ErrChanged
	b.answers(t, "DELETE /switchover", 409)
	b.failure = nil
	b.answers(t, "DELETE /switchover", 200)
	b.answers(t, "DELETE /switchover", 404)
	b.update(func(s *Snapshot) { s.View.Members[1].Tags = map[string]any{"nofailover": true} })
	b.answers(t, at("2130-01-01T10:00Z"), 412, "nofailover")
	b.update(func(s *Snapshot) { s.View.Settings.Paused = true })
	b.answers(t, at("2130-01-01T10:00Z"), 400, "paused")
	b.answers(t, `POST /switchover {"leader":"a"}`, 400, "paused")
	b.answers(t, `POST /switchover {"leader":"a","candidate":"b"}`, 200)
}

func TestFailover(t *testing.T) {
	const plain, consenting = `POST /failover {"candidate":"b"}`, `POST /failover {"member":"b","accept_data_loss":true}`
	lost := func(a, _ *fakeNode) { a.server.Close() }
	lostAsync := func(a, b *fakeNode) {
		a.server.Close()
		b.snapshot.View.Record.Mode = cluster.SyncOff
	}
	for name, c := range map[string]struct {
		prepare  func(a, b *fakeNode)
		request  string
		code     int
		text     string
		onA, onB string
	}{
		"a live leader hands over": {nil, plain, 200, `Successfully failed over to "b"`, "ha.Switchover{b true false 0}", ""},
		"though it has lost its key": {func(_, b *fakeNode) { b.snapshot.View.Members = b.snapshot.View.Members[1:] },
			plain, 200, "failed over", "ha.Switchover{b true false 0}", ""},
		"with a leader named":      {nil, `POST /failover {"leader":"a","candidate":"b"}`, 200, "switched over", "ha.Switchover{b false false 0}", ""},
		"another wins":             {func(a, _ *fakeNode) { a.answer.Leader = "c" }, plain, 200, `Failed over to "c" instead of "b"`, "ha.Switchover{b true false 0}", ""},
		"the leader is lost":       {lost, plain, 200, "failed over", "", "write ha.Failover{false} clear"},
		"no order without consent": {lostAsync, plain, 412, "accept_data_loss", "", ""},
		"with consent":             {lostAsync, consenting, 200, "failed over", "", "write ha.Failover{true} clear"},
		"the rules want consent": {func(a, b *fakeNode) { lost(a, b); b.answer = ha.Answer{Err: ha.ErrMayLoseCommits, Refused: true} },
			plain, 412, "could lose", "", "write ha.Failover{false} clear"},
		"no outcome": {func(a, b *fakeNode) { lost(a, b); b.answer = ha.Answer{Err: errors.New("status unknown: busy")} },
			plain, 503, "Failover status unknown", "", "write ha.Failover{false} clear"},
		"Patroni would promote a standby that is not synchronous": {func(a, b *fakeNode) { lost(a, b); b.snapshot.View.Members[1].Agent = nil },
			plain, 412, "could lose", "", ""},
		"slots are not ready": {func(a, _ *fakeNode) { a.answer = ha.Answer{Err: ha.ErrSlotsUnready, Refused: true} },
			consenting, 412, "--accept-slot-loss", "ha.Switchover{b true false 0}", ""},
		"slots may be lost":    {nil, `POST /failover {"candidate":"b","accept_slot_loss":true}`, 200, "failed over", "ha.Switchover{b true true 0}", ""},
		"in a switchover too":  {nil, `POST /switchover {"leader":"a","accept_slot_loss":true}`, 200, "switched over", "ha.Switchover{ false true 0}", ""},
		"but not later":        {nil, `POST /switchover {"leader":"a","accept_slot_loss":true,"scheduled_at":"2130-01-01T10:00Z"}`, 400, "without that consent", "", ""},
		"no candidate":         {nil, `POST /failover {"accept_data_loss":true}`, 400, "candidate", "", ""},
		"to the leader":        {nil, `POST /failover {"candidate":"a"}`, 412, "already", "", ""},
		"to a stranger":        {nil, `POST /failover {"candidate":"z"}`, 412, "does not exist", "", ""},
		"scheduled":            {nil, `POST /failover {"candidate":"b","scheduled_at":"2130-01-01T10:00Z"}`, 400, "scheduled", "", ""},
		"consent is a boolean": {lostAsync, `POST /failover {"candidate":"b","accept_data_loss":"no"}`, 400, "accept_data_loss", "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newPair(t)
			if c.prepare != nil {
				c.prepare(a, b)
			}
			b.answers(t, c.request, c.code, c.text)
			if a.called() != c.onA || b.called() != c.onB {
				t.Errorf("a was asked %q, and b %q", a.called(), b.called())
			}
		})
	}
}

func TestFailoverIsPassedToTheCandidateUnderAnyAllowlist(t *testing.T) {
	a, b := newPair(t)
	a.snapshot.Status.LeadsUntil, b.local.REST.Allowlist = 0, []string{"192.0.2.9"}
	a.answers(t, `POST /failover {"candidate":"b"}`, 200)
	if b.called() != "write ha.Failover{false} clear" {
		t.Errorf("b was asked %q", b.called())
	}
}

func TestAPatroniLeaderIsAskedThroughEtcd(t *testing.T) {
	for _, request := range []string{`POST /switchover {"leader":"a","candidate":"b"}`, `POST /failover {"candidate":"b"}`} {
		for leader, code := range map[string]int{"a": 503, "b": 200} {
			a, b := newPair(t)
			b.snapshot.View.Members[0].Agent = nil
			answered := make(chan bool)
			go func() {
				defer close(answered)
				b.answers(t, request, code)
			}()
			eventually(t, "the order is in etcd", func() bool { return b.called() == "write" })
			b.update(func(s *Snapshot) {
				s.View.Leader, s.View.Handover, s.View.Members[1].Role = leader, cluster.Handover{}, cluster.RoleMaster
			})
			<-answered
			if a.called() != "" {
				t.Errorf("a was asked %q", a.called())
			}
		}
	}
}
