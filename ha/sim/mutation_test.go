package sim_test

import (
	"encoding/json"
	"errors"
	"flag"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/ha/sim"
)

var mutate = flag.Bool("mutate", false, "take each safety rule out in turn, and see the simulator notice")

// A mutation takes one safety rule out of a source file.
type mutation struct {
	name, file, rule, without string
}

// mutations are caught by random schedules.
var mutations = []mutation{
	{"an election needs an election quorum", "internal/cluster/quorum.go",
		"return len(q.Voters) - q.Acks + 1", "return max(len(q.Voters)-q.Acks, 1)"},
	{"with no voters only the last leader may stand", "ha/candidacy.go",
		"return wal.Position{}, []string{record.Leader.Name}", "return wal.Position{}, nil"},
	{"a voter keeps its promise", "ha/leaderless.go",
		"max(n.follower.promisedUntil, n.store.knownAt.Add(record.Hold))", "n.store.knownAt.Add(max(record.Hold, n.timeout()/2))"},
	{"a restarted agent waits out its last promise", "ha/node.go",
		"now.Add(memory.LongestPromise)", "now"},
	{"a standby is judged before it attaches", "ha/rejoin.go",
		"if !n.judgedBy(f.history) {", "if false {"},
	{"no rewind before the source's checkpoint", "ha/rejoin.go",
		"Checkpointed: f.heartbeat.Heartbeat.Checkpointed", "Checkpointed: true"},
	{"a primary has a deadline", "ha/authority.go",
		"until = max(n.leadsUntil(), 1)", "until = mono.Forever"},
	{"deadlines allow for clock drift", "ha/authority.go",
		"return period - period/10", "return period + period/50"},
	{"a write that timed out may still land", "ha/authority.go",
		"w := n.store.write; w != nil && w.Kind == cluster.Lead {", "w := n.store.write; false {"},
	{"the record is weakened before the standby list", "ha/voters.go",
		"case !wanted.Implies(recorded):", "case false:"},
	{"voters are recorded only once they have caught up", "ha/voters.go",
		"proven := l.barrier != 0 && past == len(l.list.Voters)", "proven := applied"},
	{"a first voter waits for the checkpointer", "ha/voters.go",
		"applied && n.checkpointedSince(s.setupTurn)", "applied"},
	{"a standby's list is never empty", "ha/follow.go",
		"StandbyList:    cluster.Placeholder,", "StandbyList: cluster.Placeholder[:0],"},
	{"the winner narrows the record to itself", "ha/term.go",
		"record.Branch = last.Branch\n", "record.Branch, record.Quorum = last.Branch, last.Quorum\n"},
	{"failsafe needs the promise of every member", "ha/failsafe.go",
		"until = min(until, p.promisedUntil)", "_ = p"},
	{"a rolled-back etcd needs every member", "ha/rollback.go",
		"if report == nil || !report.SeesRollback || report.Generation != record.Generation {", "if _ = report; false {"},
}

// rareMutations take so many faults at once that a sweep would be too slow to
// wait for. Each is caught by a scenario.
var rareMutations = map[string]mutation{
	"hold_outlasts_an_early_expiry": {"a hold bars an election", "ha/leaderless.go",
		"max(n.follower.promisedUntil, n.store.knownAt.Add(record.Hold))", "n.follower.promisedUntil"},
	"minority_promises_are_no_authority": {"authority needs the promises of a commit quorum", "ha/authority.go",
		"promises[len(promises)-quorum.Acks]", "promises[len(promises)-1]"},
	"candidate_that_cannot_catch_up_waits": {"the winner holds all that the quorum acknowledged", "ha/candidacy.go",
		"behind := b.vote.End.Compare(safe) < 0", "behind := false"},
	"old_vote_does_not_count": {"a vote counts under one generation only", "ha/election.go",
		"p.report.Generation != n.memory.Record.Generation || !p.report.Vote.cast()", "!p.report.Vote.cast()"},
	"paused_leader_is_waited_for": {"a leader in a pause is waited for", "ha/leaderless.go",
		"case record.Paused && !n.forced():", "case false:"},
	"detached_voter_never_goes_back": {"a detached member does not follow the old leader", "ha/heartbeat.go",
		" && report.Generation > n.memory.VotedUnder", ""},
	"restored_snapshot_elects_nobody": {"a restored snapshot is told by its cluster ID", "ha/rollback.go",
		" || stored.Store != view.Store", ""},
	"lossy_failover_needs_consent": {"a failover that may lose commits needs consent", "ha/failover.go",
		"n.failover != nil && n.failover.acceptLoss && ", "n.failover != nil && "},
	"standby_past_a_foretold_fork_does_not_attach": {"a standby is judged before it attaches early", "ha/early.go",
		".Way != rewind.Follow {", ".Way == rewind.Wait {"},
	"foretold_timeline_is_told_from_its_twin": {"a foretold timeline's creator is remembered", "ha/early.go",
		"m.Lineage, m.ForetoldIn = report.Foretold, record.Term", ""},
	"catch_up_voids_a_foretold_fit": {"a catch-up voids a foretold fit", "ha/rejoin.go",
		"m.Lineage, m.ForetoldIn = m.Lineage[:at:at], 0", ""},
	"catch_up_voids_an_earlier_fit": {"a catch-up voids an earlier fit", "ha/rejoin.go",
		"n.follower.following = 0", ""},
	"twin_timeline_is_never_followed": {"twin timelines are told by their creators", "internal/wal/history.go",
		`(b.Creator == other.Creator || b.Creator == "" || other.Creator == "")`, "true"},
}

func (m mutation) source(t *testing.T) (path, mutated string) {
	path, err := filepath.Abs(filepath.Join("../..", m.file))
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if count := strings.Count(string(source), m.rule); count != 1 {
		t.Fatalf("%s has %q %d times, not once: bring the mutation %q up to date", m.file, m.rule, count, m.name)
	}
	return path, strings.Replace(string(source), m.rule, m.without, 1)
}

// overlay returns the flag that makes the go command build with the mutation.
func (m mutation) overlay(t *testing.T) string {
	path, mutated := m.source(t)
	copyPath, overlayPath := filepath.Join(t.TempDir(), "mutated.go"), filepath.Join(t.TempDir(), "overlay.json")
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {path: copyPath}})
	if err := errors.Join(err, os.WriteFile(copyPath, []byte(mutated), 0o600), os.WriteFile(overlayPath, overlay, 0o600)); err != nil {
		t.Fatal(err)
	}
	return "-overlay=" + overlayPath
}

func TestMutationsStillApply(t *testing.T) {
	for _, m := range slices.AppendSeq(slices.Clone(mutations), maps.Values(rareMutations)) {
		m.source(t)
	}
}

// A cluster that merely fails to recover does not show that a rule is for safety.
var harm = regexp.MustCompile(`(?:seed (\d+)|\.txt:\d+: .*): (?:lost commit|untrue record|two writers|last copy destroyed|silent divergence): .*`)

func TestEveryMutationIsCaught(t *testing.T) {
	if !*mutate {
		t.Skip("it builds the simulator once for each rule: pass -mutate")
	}
	try := func(m mutation, verb string, args ...string) {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			out, _ := exec.Command("go", append([]string{verb, m.overlay(t)}, args...)...).CombinedOutput()
			found := harm.FindStringSubmatch(string(out))
			if found == nil {
				t.Fatalf("no promise was seen to break:\n%s", out)
			}
			t.Log(found[0])
			if seed, err := strconv.ParseUint(found[1], 10, 64); err == nil && sim.Run(seed).Violation != nil {
				t.Errorf("seed %d fails with the rule in place too", seed)
			}
		})
	}
	for _, m := range mutations {
		try(m, "run", "./cmd/sim", "-workers=1", "-n=50000", "-failures=1", "-safety")
	}
	for scenario, m := range rareMutations {
		try(m, "test", "-vet=off", "-run=TestScenarios/^"+scenario+"$", "..")
	}
}
