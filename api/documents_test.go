package api

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

func TestStandbyLeader(t *testing.T) {
	a, _ := newPair(t)
	a.snapshot.Status.Writable, a.snapshot.Status.Role, a.snapshot.View.Settings.Remote.On = false, cluster.RoleStandbyLeader, true
	for path, want := range map[string]int{"/standby-leader": 200, "/standby_leader": 200, "/leader": 200, "/read-only": 200, "/primary": 503, "/replica": 503} {
		a.expect(t, path, want)
	}
	a.answers(t, "GET /cluster", 200, `"name":"a","role":"standby_leader"`)
	a.snapshot.Status.LeadsUntil = 0
	a.expect(t, "/standby-leader", 503)
}

func TestFieldsThatShowOnlyWhenSet(t *testing.T) {
	_, b := newPair(t)
	const pending = `"pending_restart":true,"pending_restart_reason":{"port":{"old_value":"1","new_value":"2"}}`
	s := &b.snapshot
	s.Member.PendingRestart, s.Member.PendingChanges = true, map[string]cluster.Change{"port": {Old: "1", New: "2"}}
	s.Status.Failsafe, s.Status.CannotLead, s.View.Members[1] = true, true, s.Member
	b.answers(t, "GET /patroni", 200, pending, `"failsafe_mode_is_active":true`, `"watchdog_failed":true`)
	b.answers(t, "GET /cluster", 200, pending)

	// Only Patroni's own keys tell of a cluster that pgbaton has never joined.
	s.View.Record, s.View.Settings.Mode, s.View.Patroni.Standbys = nil, cluster.SyncOn, []string{"B"}
	b.answers(t, "GET /cluster", 200, `"name":"b","role":"sync_standby"`)
}

func TestClientReadsAnOlderPatroni(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"state":"running","role":"master","xlog":{"location":9,"received_location":null},"timeline":null,
			"replication":[{"client_addr":null,"sync_priority":0}],"scheduled_restart":{"schedule":"x","timeout":5},"patroni":{"version":"3.0.2"}}`)
	}))
	defer server.Close()
	if status, err := (Client{URL: server.URL}).Status(t.Context()); err != nil || status.Role != cluster.RolePrimary || status.WAL.Location != 9 {
		t.Errorf("got %+v, %v", status, err)
	}
}

func TestHistoryAddsCausesAfterPatronisFields(t *testing.T) {
	a, _ := newPair(t)
	a.snapshot.Stored.History = []byte(`[[1,10,"r"],[2,20,"r"],[4,30,"r","t4","c"],[5,40,"r","t5","b"]]`)
	a.snapshot.Stored.Takeovers.Latest = []cluster.Takeover{
		{Timeline: 3, To: "b", Cause: "on a timeline that was abandoned"},
		{Timeline: 4, To: "a", Cause: "lost", Took: 2500 * time.Millisecond},
		{Timeline: 5, To: "b", Cause: "on an earlier timeline 5"},
		{Timeline: 7, To: "b", Cause: "asked", Took: time.Second},
		{Timeline: 7, To: "b", Cause: "resumed"},
	}
	a.answers(t, "GET /history", 200, `[[1,10,"r"],[2,20,"r","","a","lost",2.5],[4,30,"r","t4","c"],[5,40,"r","t5","b","asked",1]]`)
}

func TestExplain(t *testing.T) {
	for want, change := range map[string]func(*cluster.View){
		`{"possible":true,"successors":["b"],"lossless":true}`: func(v *cluster.View) { v.Members[0].Agent.Outlook.Successors = "b or gone" },
		`"lossless":false,"bytes_at_risk":42,"reason":"async"`: func(v *cluster.View) {
			v.Members[0].Agent.Outlook = &cluster.Outlook{Successors: "b", Reason: "async"}
			v.Members[1].Agent.Lag = &cluster.Lag{ReceiveBytes: 42}
		},
		`"lossless":false,"reason":"the cluster is paused","remedy":"pgbatonctl resume"`: func(v *cluster.View) { v.Settings.Paused = true },
		`"lossless":false,"reason":"a last counted on b`:                                 func(v *cluster.View) { v.Members = v.Members[:1] },
		`"lossless":false,"reason":"a leads, but`:                                        func(v *cluster.View) { v.Members = v.Members[1:] },
		`"name":"a","role":"leader","state":"unknown","doing":"absent`:                   func(v *cluster.View) { v.Members = v.Members[1:] },
		`waiting for","remedy":"do this"}`:                                               func(v *cluster.View) { v.Leader, v.Members[1].Agent.Remedy = "", "do this" },
		`"doing":"waiting for c","settled":false,"remedy":"do this"`:                     func(v *cluster.View) { v.Members[1].Agent.Remedy = "do this" },
		`"successors":["b"],"lossless":false,"reason":"the leader runs Patroni`: func(v *cluster.View) {
			v.Members[0].Agent, v.Patroni.Standbys = nil, []string{"b"}
		},
		`"possible":false,"successors":[],"lossless":false,"reason":"no standby`: func(v *cluster.View) { v.Members[0].Agent = nil },
	} {
		a, _ := newPair(t)
		change(a.snapshot.View)
		if got, _ := json.Marshal(Explain(a.snapshot.View)); !strings.Contains(string(got), want) {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
	_, b := newPair(t)
	if e, err := (Client{URL: b.url}).Explain(t.Context()); err != nil || !e.Failover.Lossless || len(e.Members) != 2 {
		t.Errorf("got %+v, %v", e, err)
	}
	b.snapshot.EtcdSeen = time.Now().Add(-time.Hour)
	b.answers(t, "GET /explain", 200, `"possible":false`, "out of date")
	b.snapshot.View = nil
	b.answers(t, "GET /explain", 200, `"possible":false`)
}

func (n *fakeNode) scrape(t *testing.T) map[string]float64 {
	t.Helper()
	families, err := new(expfmt.TextParser).TextToMetricFamilies(n.serve(newRequest("GET /metrics")).Body)
	if err != nil {
		t.Fatal(err)
	}
	values := map[string]float64{}
	for name, family := range families {
		metric := family.GetMetric()[0]
		values[name] = metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
	}
	return values
}

func TestMetrics(t *testing.T) {
	a, b := newPair(t)
	b.snapshot.Stored.Takeovers = cluster.Takeovers{Failovers: 2, Switchovers: 1, Latest: []cluster.Takeover{
		{Took: time.Minute}, {Took: 3 * time.Second}, {Took: time.Second, Planned: true},
	}}
	b.answers(t, "GET /metrics", 200, `patroni_replica{name="b",scope="demo"} 1`, "# TYPE patroni_xlog_location counter")
	primary, standby := a.scrape(t), b.scrape(t)
	for name, want := range map[string][2]float64{
		"patroni_primary": {1, 0}, "patroni_quorum_standby": {0, 1}, "patroni_xlog_location": {9, 0}, "patroni_xlog_replayed_location": {0, 7},
		"patroni_postgres_state": {5, 5}, "patroni_postmaster_start_time": {1e9, 1e9}, "patroni_xlog_replayed_timestamp": {0, 0},
		"pgbaton_lag_seconds": {0, 1.5}, "pgbaton_failovers_total": {0, 2}, "pgbaton_last_failover_duration_seconds": {0, 3},
		"pgbaton_last_switchover_duration_seconds": {0, 1}, "pgbaton_failover_lossless": {1, 1},
	} {
		if got := [2]float64{primary[name], standby[name]}; got != want {
			t.Errorf("%s is %v, not %v", name, got, want)
		}
	}
	if cluster.PatroniVersion != "4.1.4" || primary["patroni_version"] != 40104 {
		t.Errorf("patroni_version %v is not %s", primary["patroni_version"], cluster.PatroniVersion)
	}

	names := strings.Fields(`xlog_received_location postgres_server_version postgres_timeline failover_priority dcs_last_seen
		postgres_running standby_leader sync_standby xlog_paused postgres_streaming postgres_in_archive_recovery cluster_unlocked
		failsafe_mode_is_active failsafe_mode_enabled failsafe_member pending_restart is_paused`)
	mentions := "patroni_" + strings.Join(names, " patroni_")
	for _, file := range []string{"../contrib/alerts.yml", "../docs/rest-api.md"} {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		mentions += " " + string(text)
	}
	a.update(withLogical)
	logical := a.scrape(t)
	for _, name := range regexp.MustCompile(`\b(patroni|pgbaton)_[a-z_]+`).FindAllString(mentions, -1) {
		if _, served := standby[name]; !served && !slices.Contains(slices.Collect(maps.Keys(logical)), name) {
			t.Errorf("%s is not served", name)
		}
	}

	b.snapshot.Status.Postgres.State, b.snapshot.View = pgstate.Stopped, nil
	down := b.scrape(t)
	if _, served := down["patroni_postgres_streaming"]; served || down["patroni_postgres_server_version"] != 0 || down["patroni_cluster_unlocked"] != 1 {
		t.Errorf("with PostgreSQL and etcd down: %v", down)
	}
}
