package sim_test

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

var mutate = flag.Bool("mutate", false, "take each safety rule out in turn, and see the simulator notice")

// A mutation takes one safety rule out of a source file.
type mutation struct {
	name, file, rule, without string
}

var mutations = []mutation{
	{"an election needs an election quorum", "internal/cluster/quorum.go",
		"return len(q.Voters) - q.Acks + 1", "return max(len(q.Voters)-q.Acks, 1)"},
	{"the winner holds all that the quorum acknowledged", "ha/election.go",
		"behind := b.vote.End.Compare(safe) < 0", "behind := false"},
	{"a vote belongs to the data, not the name", "ha/election.go",
		"if voter == n.self() {\n\t\t\tends", "if voter.Name == n.opts.Name {\n\t\t\tends"},
	{"a vote counts under one generation only", "ha/election.go",
		"p.report.Generation != n.memory.Record.Generation || !p.report.Vote.cast()", "!p.report.Vote.cast()"},
	{"with no voters only the last leader may stand", "ha/election.go",
		"return wal.Position{}, []string{record.Leader.Name}", "return wal.Position{}, nil"},
	{"a voter keeps its promise", "ha/election.go",
		"max(n.follower.promisedUntil, n.store.knownAt.Add(record.Hold))", "n.store.knownAt.Add(max(record.Hold, n.timeout()/2))"},
	{"a hold bars an election", "ha/election.go",
		"max(n.follower.promisedUntil, n.store.knownAt.Add(record.Hold))", "n.follower.promisedUntil"},
	{"a leader in a pause is waited for", "ha/election.go",
		"case record.Paused:", "case false:"},
	{"a restarted agent waits out its last promise", "ha/node.go",
		"now.Add(memory.LongestPromise)", "now"},
	{"a detached member does not follow the old leader", "ha/follow.go",
		" || report.Generation <= m.VotedUnder", ""},
	{"a standby is judged before it attaches", "ha/follow.go",
		"if !s.data.History.Tip().Same(f.history.Tip()) {", "if false {"},
	{"no rewind before the source's checkpoint", "ha/follow.go",
		"Checkpointed: f.heartbeat.Heartbeat.Checkpointed", "Checkpointed: true"},
	{"a primary has a deadline", "ha/authority.go",
		"until = max(n.leadsUntil(), 1)", "until = mono.Forever"},
	{"deadlines allow for clock drift", "ha/authority.go",
		"return period - period/10", "return period + period/50"},
	{"authority needs the promises of a commit quorum", "ha/authority.go",
		"promises[len(promises)-quorum.Acks]", "promises[len(promises)-1]"},
	{"a write that timed out may still land", "ha/authority.go",
		"until = min(until, n.authorityIfLanded(w))\n\t}\n\tfor", "_ = w\n\t}\n\tfor"},
	{"the record is weakened before the standby list", "ha/voters.go",
		"case !wanted.Implies(recorded):", "case false:"},
	{"voters are recorded only once they have caught up", "ha/voters.go",
		"proven := l.barrier != 0 && past == len(l.list.Voters)", "proven := applied"},
	{"a first voter waits for the checkpointer", "ha/voters.go",
		"applied && n.checkpointedSince(s.setupTurn)", "applied"},
	{"a standby's list is never empty", "ha/follow.go",
		"StandbyList:    cluster.Placeholder,", "StandbyList: cluster.Placeholder[:0],"},
	{"the winner narrows the record to itself", "ha/lead.go",
		"record.Branch = last.Branch\n", "record.Branch, record.Quorum = last.Branch, last.Quorum\n"},
	{"a leader stops before it resigns", "ha/handover.go",
		"case s.running && !n.paused():", "case false:"},
	{"a rolled-back etcd needs every member", "ha/store.go",
		"if report == nil || !report.SeesRollback || report.Generation != record.Generation {", "if _ = report; false {"},
	{"a restored snapshot is told by its cluster ID", "ha/store.go",
		" || stored.Store != view.Store", ""},
	{"twin timelines are told by their creators", "internal/wal/history.go",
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

func TestMutationsStillApply(t *testing.T) {
	for _, m := range mutations {
		m.source(t)
	}
}

func TestEveryMutationIsCaught(t *testing.T) {
	if !*mutate {
		t.Skip("it builds the simulator once for each rule: pass -mutate")
	}
	for _, m := range mutations {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			path, mutated := m.source(t)
			copyPath, overlayPath, program := filepath.Join(dir, "mutated.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "sim")
			overlay, err := json.Marshal(map[string]map[string]string{"Replace": {path: copyPath}})
			if err := errors.Join(err, os.WriteFile(copyPath, []byte(mutated), 0o600), os.WriteFile(overlayPath, overlay, 0o600)); err != nil {
				t.Fatal(err)
			}
			if out, err := exec.Command("go", "build", "-overlay", overlayPath, "-o", program, "./cmd/sim").CombinedOutput(); err != nil {
				t.Fatalf("the mutation does not build: %v\n%s", err, out)
			}
			// A cluster that merely fails to recover does not show that a rule is for safety.
			out, _ := exec.Command(program, "-workers=1", "-n=8000", "-failures=1", "-safety").CombinedOutput()
			caught, _, _ := strings.Cut(string(out), "\n")
			if !strings.HasPrefix(caught, "seed ") {
				t.Fatalf("not caught:\n%s", out)
			}
			t.Log(caught)
		})
	}
}
