package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// pendingOn returns a node's pending changes, sorted, each as name:old>new.
func (s *story) pendingOn(node *lab.Host) ([]string, error) {
	_, answer, err := node.Get(s.ctx, "/patroni")
	if err != nil {
		return nil, err
	}
	var status struct {
		State   string
		Pending bool                      `json:"pending_restart"`
		Reason  map[string]cluster.Change `json:"pending_restart_reason"`
	}
	if err := json.Unmarshal([]byte(answer), &status); err != nil {
		return nil, err
	}
	var changes []string
	for _, name := range slices.Sorted(maps.Keys(status.Reason)) {
		changes = append(changes, fmt.Sprintf("%s:%s>%s", name, status.Reason[name].Old, status.Reason[name].New))
	}
	return changes, require(status.State == "running" && status.Pending == (len(changes) > 0), "%s answers %s", node, answer)
}

func (s *story) pendingBecomes(node *lab.Host, want ...string) {
	s.t.Helper()
	s.eventually(func() error {
		got, err := s.pendingOn(node)
		if err != nil {
			return err
		}
		return require(slices.Equal(got, want), "%s has pending %v, not %v", node, got, want)
	})
}

func (s *story) restartPostgres(node *lab.Host) {
	s.t.Helper()
	s.ask(node, http.MethodPost, "/restart", "", http.StatusOK)
}

func parameterPatch(members string) string { return `{"postgresql":{"parameters":{` + members + `}}}` }

func TestParameterOrderNeverStopsReplay(t *testing.T) {
	s, primary := begin(t, lab.Options{Nodes: 2, SmallSegments: true})
	standby, began := s.Others(primary)[0], time.Now()
	s.pendingBecomes(primary)

	// The wrong order for a rise: the standby is outgrown, and restarts by itself.
	s.patchConfig(primary, parameterPatch(`"max_connections":150`))
	s.pendingBecomes(primary, "max_connections:100>150")
	s.pendingBecomes(standby, "max_connections:100>150")
	s.restartPostgres(primary)
	s.becomes(standby, "SHOW max_connections", "150")
	s.same("the primary", s.whole(), primary)
	s.pendingBecomes(primary)
	s.pendingBecomes(standby)

	// Two limits move opposite ways, and the primary dies half-way.
	s.patchConfig(primary, parameterPatch(`"max_connections":60,"max_locks_per_transaction":128`))
	s.pendingBecomes(standby, "max_connections:150>60", "max_locks_per_transaction:64>128")
	s.restartPostgres(standby)
	s.pendingBecomes(standby, "max_connections:150>60")
	s.whole()
	s.must(primary.Kill(lab.Agent, lab.Guard, lab.PostgreSQL))
	s.eventually(func() error { return standby.Check(s.ctx, "/primary") })
	primary, standby = standby, primary
	s.must(standby.Mend(s.ctx))
	s.same("the primary", s.whole(), primary)
	s.pendingBecomes(primary, "max_connections:150>60")

	s.stop(primary, syscall.SIGUSR2)
	s.must(primary.StartAgent())
	s.pendingBecomes(primary, "max_connections:150>60")

	// The right order for a fall.
	primary = s.whole()
	for _, node := range append([]*lab.Host{primary}, s.Others(primary)...) {
		s.whole()
		s.restartPostgres(node)
		s.pendingBecomes(node)
		s.becomes(node, "SHOW max_connections", "60")
	}
	s.end()
	s.noCloneSince(began)
}

func TestSettingsThatAreWrongDoNoHarm(t *testing.T) {
	const rules = "host all all all scram-sha-256"
	s, primary := begin(t, lab.Options{Nodes: 2, SmallSegments: true, Local: lab.Settings{"postgresql.pg_hba": nil}, Dynamic: lab.Settings{
		"postgresql.pg_hba": []string{rules, "host replication all all scram-sha-256"},
	}})
	standby := s.Others(primary)[0]
	for patch, want := range map[string]string{
		parameterPatch(`"work_men":"8MB"`):                     "work_mem",
		parameterPatch(`"work_mem":"plenty"`):                  "invalid value",
		parameterPatch(`"shared_preload_libraries":"absent"`):  "could not access file",
		`{"postgresql":{"pg_hba":["host all all all trsut"]}}`: "invalid authentication method",
		`{"postgresql":{"parameters_replica":{"jit":"some"}}}`: "Boolean",
	} {
		answer := s.ask(primary, http.MethodPatch, "/config", patch, http.StatusBadRequest)
		s.must(require(strings.Contains(answer, want), "%s was refused with %q", patch, answer))
	}

	s.sql(standby, "ALTER SYSTEM SET shared_preload_libraries = absent")
	started := s.startedAt(standby)
	answer := s.ask(standby, http.MethodPost, "/restart", "", http.StatusServiceUnavailable)
	s.must(require(strings.Contains(answer, "absent"), "the restart was refused with %q", answer))
	s.same("the standby's start", s.startedAt(standby), started)
	s.sql(standby, "ALTER SYSTEM RESET ALL")

	// The local file gets past the checks. Its rules forget the agent and replication.
	for _, node := range s.Nodes {
		s.configure(node, lab.Settings{
			"postgresql.parameters.work_men": "8MB", "postgresql.parameters.jit": "some",
			"postgresql.parameters.shared_preload_libraries": "absent,pg_stat_statements",
			"postgresql.pg_hba":                      []string{"host all all 127.0.0.0/8 reject", rules},
			"postgresql.parameters_primary.work_mem": "11MB", "postgresql.parameters_replica.work_mem": "12MB",
			"postgresql.pg_ident": []string{"any a b"}, "postgresql.pg_ident_primary": []string{"leads a b"},
		})
		s.must(node.Signal(syscall.SIGHUP, lab.Agent))
	}
	rolesApply := func() {
		s.t.Helper()
		const query = `SELECT current_setting('work_mem') || ' ' || substring(pg_read_file('pg_ident.conf') from '(\w+) a b')`
		s.becomes(primary, query, "11MB leads")
		s.becomes(standby, query, "12MB any")
	}
	rolesApply()
	s.logs(primary, time.Time{}, "work_men")
	s.pendingBecomes(standby, "shared_preload_libraries:>pg_stat_statements")
	s.must(primary.Switchover(s.ctx, standby))
	primary, standby = standby, primary
	s.same("the primary", s.end(), primary)
	rolesApply()
	s.same("the libraries", s.sql(standby, "SHOW shared_preload_libraries"), "pg_stat_statements")
}

func TestSettingsPauseLeavesEverythingAlone(t *testing.T) {
	s, primary := begin(t, lab.Options{Nodes: 2, SmallSegments: true})
	standby, started := s.Others(primary)[0], s.startedAt(primary)
	restartAgents := func() {
		for _, node := range s.Nodes {
			s.stop(node, syscall.SIGTERM)
			s.must(node.StartAgent())
			s.eventually(func() error { return node.Check(s.ctx, "/liveness") })
		}
	}
	const list, slots = "SHOW synchronous_standby_names", "SELECT string_agg(slot_name, ',') FROM pg_replication_slots"
	listBefore := s.sql(primary, list)
	s.pause(primary, true)
	restartAgents()
	s.throughout(pastFailover, func() error {
		s.same("the voters", strings.Join(s.voters(), ","), standby.Name)
		return primary.Expect(s.ctx, list, listBefore)
	})

	// The standby may leave the voters, so that commits go on, but it keeps its slot.
	s.run(standby, filepath.Join(s.BinDir, "pg_ctl"), "stop", "-D", s.DataDir)
	restartAgents()
	s.acknowledged()
	s.same("the slots", s.sql(primary, slots), standby.Name)
	s.same("the primary's start", s.startedAt(primary), started)

	s.run(primary, filepath.Join(s.BinDir, "pg_ctl"), "stop", "-D", s.DataDir)
	since := time.Now()
	restartAgents()
	s.throughout(pastFailover, func() error {
		return require(len(s.Log.Lines().Since(since).With("starting PostgreSQL")) == 0, "PostgreSQL was started")
	})
	s.same("the postmasters", s.count(primary, lab.Postmaster)+s.count(standby, lab.Postmaster), 0)
	s.pause(primary, false)
	s.end()
}

func TestPatroniSettingsAreAdoptedAsTheyAre(t *testing.T) {
	s, primary := begin(t, patroniOptions(2, lab.Settings{
		"postgresql.parameters.shared_buffers": "32MB", "postgresql.parameters.max_connections": 50,
		"postgresql.parameters.archive_mode": false, "postgresql.parameters.wal_level": "hot_standby",
	}))
	standby := s.Others(primary)[0]
	s.pause(primary, true)
	for _, agent := range []string{"pgbaton", "Patroni"} {
		s.swap(standby, syscall.SIGTERM)
		s.swap(primary, syscall.SIGTERM)
		for _, node := range s.Nodes {
			s.becomes(node, `SELECT pg_read_file('postgresql.conf') LIKE '%`+agent+`%'`, "t")
			s.pendingBecomes(node)
		}
		// A new connection needs the password file.
		sender := s.sql(primary, "SELECT max(pid) FROM pg_stat_replication")
		s.sql(primary, "SELECT pg_terminate_backend(pid) FROM pg_stat_replication")
		s.becomes(primary, "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming' AND pid <> "+cmp.Or(sender, "0"), "1")
		s.acknowledged()
	}
}
