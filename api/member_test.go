package api

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/ha"
)

func TestRestart(t *testing.T) {
	for body, want := range map[string]struct {
		code   int
		called string
	}{
		"": {200, "ha.Restart{0s false}"}, "{}": {200, "ha.Restart{0s false}"},
		`{"role":"master","postgres_version":"17.10","timeout":"2min"}`: {200, "ha.Restart{2m0s false}"},
		`{"timeout":1.5}`: {200, "ha.Restart{1.5s false}"},

		`{"role":"replica"}`: {code: 503}, `{"postgres_version":"17.9"}`: {code: 503}, `{"postgres_version":"9.6.1"}`: {code: 503},
		`{"restart_pending":false}`: {code: 503},

		`{"role":"king"}`: {code: 400}, `{"postgres_version":"17"}`: {code: 400}, `{"timeout":0}`: {code: 400},
		`{"timeout":"-1"}`: {code: 400}, `{"shedule":"2130-01-01T00:00Z"}`: {code: 400}, "[]": {code: 400}, "null": {code: 400},
		"{}x": {code: 400}, `{"schedule":"2001-01-01T00:00Z"}`: {code: 422}, `{"schedule":""}`: {code: 422},
		strings.Repeat(" ", maxRequestBytes+1): {code: 413},
	} {
		a, _ := newPair(t)
		if a.answers(t, "POST /restart "+body, want.code); a.called() != want.called {
			t.Errorf("%.80s asked for %q", body, a.called())
		}
	}
}

func TestScheduledRestart(t *testing.T) {
	a, _ := newPair(t)
	const far = `POST /restart {"schedule":"2130-01-01T00:00Z","role":"primary"}`
	unscheduled := func() bool { return a.Snapshot().Member.ScheduledRestart == nil }
	a.answers(t, far, 202)
	a.answers(t, far, 409)
	a.answers(t, "GET /patroni", 200, `"scheduled_restart":{"schedule":"2130-01-01T00:00:00+00:00","postmaster_start_time":"2001-`, `"role":"primary"}`)
	a.answers(t, "DELETE /restart", 200)
	a.answers(t, "DELETE /restart", 404)

	a.answers(t, far, 202)
	a.update(func(s *Snapshot) { s.Status.Postgres.StartedAt = time.Now() })
	eventually(t, "the schedule lapses", unscheduled)

	due := time.Now().Add(2 * time.Second)
	a.answers(t, fmt.Sprintf(`POST /restart {"schedule":%q}`, due.Format(time.RFC3339Nano)), 202)
	a.update(func(s *Snapshot) { s.View.Settings.Paused = true })
	a.answers(t, far, 500)
	if time.Sleep(time.Until(due) + 3*lookInterval); a.called() != "" || unscheduled() {
		t.Fatalf("a cancelled, lapsed or paused schedule came to %q", a.called())
	}
	a.update(func(s *Snapshot) { s.View.Settings.Paused = false })
	eventually(t, "it restarts", func() bool { return a.called() == "ha.Restart{0s false}" && unscheduled() })
}

func TestReinitializeReloadAndSigterm(t *testing.T) {
	_, b := newPair(t)
	b.answers(t, "POST /reinitialize", 200, "reinitialize started")
	b.answers(t, `POST /reinitialize {"from_leader":true}`, 200)
	b.answers(t, "POST /reload", 202, "reload scheduled")
	b.answers(t, "POST /sigterm", 202)
	b.answers(t, "POST /primary", 501)
	if b.called() != "ha.Reinit{false false} ha.Reinit{false true}" {
		t.Errorf("asked for %q", b.called())
	}
	b.answer, b.failure = ha.Answer{Refused: true, Err: errors.New("restart already in progress")}, errors.New("line 3")
	if w := b.serve(newRequest("POST /reinitialize")); w.Code != 503 || !strings.HasSuffix(w.Body.String(), " already in progress") {
		t.Errorf("got %d %q", w.Code, w.Body)
	}
	b.answers(t, "POST /reload", 422, "line 3")
}

func TestFailsafe(t *testing.T) {
	a, b := newPair(t)
	const call = `POST /failsafe {"name":"a","slots":{"b":7}}`
	b.answers(t, "GET /failsafe", 502)
	b.answers(t, call, 502)
	b.snapshot.View.Settings.Failsafe, b.snapshot.Stored.Failsafe = true, []byte(`{"a":"url"}`)
	b.answers(t, "GET /failsafe", 200, `{"a":"url"}`)
	if w := b.serve(newRequest(call)); w.Code != 200 || w.Body.String() != "Accepted" || w.Header().Get("lsn") != "7" {
		t.Errorf("got %d %q %v", w.Code, w.Body, w.Header())
	}
	a.answer = ha.Answer{Refused: true, Err: errors.New("a primary")}
	a.answers(t, call, 500)
}
