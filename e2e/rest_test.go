package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// usualHAProxy is the configuration that Patroni's users run, up to its list of servers.
const usualHAProxy = `global
    maxconn 100
defaults
    log global
    mode tcp
    retries 2
    timeout client 30m
    timeout connect 4s
    timeout server 30m
    timeout check 5s
listen primary
    bind *:5000
    option httpchk
    http-check expect status 200
    default-server inter 3s fall 3 rise 2 on-marked-down shutdown-sessions
`

const virtualIP = "10.77.0.200"

func (s *story) startHAProxy() {
	s.t.Helper()
	text := usualHAProxy
	for _, node := range s.Nodes {
		text += fmt.Sprintf("    server %s %s:5432 maxconn 100 check port 8008\n", node.Name, node.IP)
	}
	_, err := s.StartHAProxy(text)
	s.must(err)
}

// startVIPManagers runs Debian's vip-manager, which speaks only etcd's v2 protocol.
// So its reads are translated, and the keys' values passed on as they are.
func (s *story) startVIPManagers() {
	s.t.Helper()
	listener, err := s.Listen()
	s.must(err)
	const prefix = "/service/" + lab.Scope + "/"
	translator := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		keys, _ := s.Keys(r.Context())
		key, found := keys[strings.TrimPrefix(r.URL.Path, "/v2/keys"+prefix)]
		if !found {
			http.Error(w, `{"errorCode":100,"message":"Key not found"}`, http.StatusNotFound)
			return
		}
		_, _ = fmt.Fprintf(w, `{"action":"get","node":{"value":%q}}`, key.Value)
	})}
	go func() { _ = translator.Serve(listener) }()
	s.t.Cleanup(func() { _ = translator.Close() })
	for _, node := range s.Nodes {
		_, err := node.StartAsRoot("vip-manager", "--ip", virtualIP, "--netmask", "24", "--interface", "eth0",
			"--trigger-key", prefix+"leader", "--trigger-value", node.Name, "--dcs-endpoints", "http://"+listener.Addr().String())
		s.must(err)
	}
}

// routedTo waits until HAProxy and the virtual IP lead to one node alone.
func (s *story) routedTo(primary *lab.Host) {
	s.t.Helper()
	reaches := func(host, port string) error {
		got, err := s.Clients.Run(s.ctx, "psql", "-XAt", "-d", "connect_timeout=3", "-h", host, "-p", port, "-c", "SELECT pg_is_in_recovery()")
		return errors.Join(err, require(got == "f\n", "%s:%s leads to a standby", host, port))
	}
	s.eventually(func() (err error) {
		for _, node := range s.Nodes {
			addresses, ipErr := node.RunAsRoot(s.ctx, "ip", "address")
			// HAProxy takes turns among the servers that it counts as up.
			err = errors.Join(err, ipErr, reaches(s.Clients.IP, "5000"),
				require(strings.Contains(addresses, virtualIP) == (node == primary), "%s has %s", node, addresses))
		}
		return errors.Join(err, reaches(virtualIP, "5432"))
	})
}

// serves waits until a node's answer contains each text.
func (s *story) serves(node *lab.Host, path string, texts ...string) (answer string) {
	s.t.Helper()
	s.eventually(func() (err error) {
		_, answer, err = node.Get(s.ctx, path)
		for _, text := range texts {
			err = errors.Join(err, require(strings.Contains(answer, text), "%s on %s lacks %s: %s", path, node, text, answer))
		}
		return err
	})
	return answer
}

// measures waits until Prometheus's parser finds these values in a node's metrics.
func (s *story) measures(node *lab.Host, want map[string]float64) {
	s.t.Helper()
	s.eventually(func() error {
		families, err := new(expfmt.TextParser).TextToMetricFamilies(strings.NewReader(s.serves(node, "/metrics")))
		s.must(err)
		for name, value := range want {
			got := families[name].GetMetric()
			err = errors.Join(err, require(len(got) == 1 && got[0].GetGauge().GetValue()+got[0].GetCounter().GetValue() == value,
				"%s on %s is %v, not %v", name, node, got, value))
		}
		return err
	})
}

func TestRESTServesLoadBalancersDashboardsAndScripts(t *testing.T) {
	s, primary := begin(t, lab.Options{Nodes: 2})
	standby := s.Others(primary)[0]
	s.startHAProxy()
	s.startVIPManagers()
	s.serves(standby, "/explain", fmt.Sprintf(`"failover":{"possible":true,"successors":[%q],"lossless":true}`, standby.Name))
	s.measures(primary, map[string]float64{"patroni_primary": 1, "patroni_postgres_timeline": 1, "pgbaton_failover_lossless": 1})
	s.measures(standby, map[string]float64{"patroni_primary": 0, "patroni_postgres_streaming": 1, "patroni_quorum_standby": 1})

	// Changes follow each other at once, through different members, and none is lost.
	const password = "archive-5t2kw8"
	s.patchConfig(primary, `{"postgresql":{"parameters":{"work_mem":"5MB"}}}`)
	s.patchConfig(standby, `{"postgresql":{"parameters":{"archive_command":"PGPASSWORD=`+password+` true"}}}`)
	s.becomes(standby, "SHOW work_mem", "5MB")
	s.ask(standby, http.MethodPatch, "/config", `{"ttl":"soon"}`, http.StatusBadRequest)
	masked := s.serves(standby, "/config", "archive_command", "5MB")
	s.must(require(!strings.Contains(masked, password), "a stranger reads %s", masked))
	s.ask(standby, http.MethodPut, "/config", masked, http.StatusBadRequest)
	s.ask(standby, http.MethodPut, "/config", s.ask(standby, http.MethodGet, "/config", "", http.StatusOK), http.StatusOK)

	s.configure(standby, lab.Settings{"restapi.listen": "no port"})
	refusal := s.ask(standby, http.MethodPost, "/reload", "", http.StatusUnprocessableEntity)
	s.must(require(strings.Contains(refusal, "restapi.listen"), "the refusal is %q", refusal))
	s.configure(standby, lab.Settings{"restapi.listen": "0.0.0.0:8008", "tags.dc": "east"})
	s.ask(standby, http.MethodPost, "/reload", "", http.StatusAccepted)
	s.eventually(func() error { return standby.Check(s.ctx, "/replica?tag_dc=east") })

	const never = "2130-01-01T00:00:00+00:00"
	s.ask(standby, http.MethodPost, "/restart", `{"schedule":"`+never+`"}`, http.StatusAccepted)
	s.serves(primary, "/cluster", `"scheduled_restart":{"schedule":"`+never)
	s.ask(standby, http.MethodDelete, "/restart", "", http.StatusOK)
	schedule := func(at string) {
		t.Helper()
		body := fmt.Sprintf(`{"leader":%q,"candidate":%q,"scheduled_at":%q}`, primary.Name, standby.Name, at)
		s.ask(standby, http.MethodPost, "/switchover", body, http.StatusAccepted)
	}
	schedule(never)
	s.serves(primary, "/cluster", `"scheduled_switchover":{"at":"`+never)
	s.ask(primary, http.MethodDelete, "/switchover", "", http.StatusOK)
	s.ask(primary, http.MethodDelete, "/switchover", "", http.StatusNotFound)

	s.routedTo(primary)
	s.undisturbed(primary)
	schedule(time.Now().Add(3 * time.Second).Format(time.RFC3339Nano))
	s.same("the successor", s.successorOf(primary), standby)
	s.routedTo(standby)
	s.measures(primary, map[string]float64{"pgbaton_switchovers_total": 1, "pgbaton_failovers_total": 0, "patroni_replica": 1})
	var history [][]any
	s.must(json.Unmarshal([]byte(s.serves(primary, "/history", "a switchover was requested")), &history))
	s.must(require(len(history) == 1 && len(history[0]) == 7 && history[0][4] == standby.Name && history[0][6] != 0.0, "the history is %v", history))
	s.end()
	// PostgreSQL itself logs the new value of any parameter.
	s.none("password in an agent's log", s.Log.Lines().Decisions().With(password))
}
