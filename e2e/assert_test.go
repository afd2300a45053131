package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"syscall"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

func require(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (s *story) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *story) same(what string, got, want any) {
	s.t.Helper()
	s.must(require(got == want, "%s is %v, not %v", what, got, want))
}

func (s *story) eventually(check func() error) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	s.must(lab.Until(ctx, check))
}

func (s *story) throughout(d time.Duration, check func() error) {
	s.t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		s.must(check())
	}
}

func (s *story) sql(node *lab.Host, statements ...string) string {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	value, err := node.SQL(ctx, statements...)
	s.must(err)
	return value
}

// becomes waits until a query's value is want.
func (s *story) becomes(node *lab.Host, query, want string) {
	s.t.Helper()
	s.eventually(func() error { return node.Expect(s.ctx, query, want) })
}

func (s *story) run(host *lab.Host, args ...string) string {
	s.t.Helper()
	output, err := host.Run(s.ctx, args...)
	s.must(err)
	return output
}

func (s *story) count(node *lab.Host, targets ...lab.Target) int {
	s.t.Helper()
	processes, err := node.Processes(targets...)
	s.must(err)
	return len(processes)
}

func (s *story) voters() []string {
	s.t.Helper()
	voters, err := s.Voters(s.ctx)
	s.must(err)
	return voters
}

func (s *story) exitStatus(node *lab.Host) int {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	status, err := node.Agent.Wait(ctx)
	s.must(err)
	return status
}

// stop asks an agent to exit, and waits until it has.
func (s *story) stop(node *lab.Host, signal syscall.Signal) {
	s.t.Helper()
	s.must(node.Signal(signal, lab.Agent))
	s.same("the agent's exit status", s.exitStatus(node), 0)
}

// decisions returns what a node's agent has logged since a moment.
func (s *story) decisions(node *lab.Host, since time.Time) lab.Lines {
	return s.Log.Lines().Since(since).Of(node).Decisions()
}

func (s *story) logs(node *lab.Host, since time.Time, text string) {
	s.t.Helper()
	s.eventually(func() error {
		return require(len(s.Log.Lines().Since(since).Of(node).With(text)) > 0, "%s has not logged %q", node, text)
	})
}

func (s *story) none(what string, lines lab.Lines) {
	s.t.Helper()
	s.must(require(len(lines) == 0, "unexpected %s:\n%s", what, lines.Tail(10)))
}

func (s *story) neverLogged(text string) {
	s.t.Helper()
	s.none("text in the log", s.Log.Lines().With(text))
}

func (s *story) noCloneSince(moment time.Time) {
	s.t.Helper()
	s.none("clone", s.Log.Lines().Since(moment).Decisions().With("cloning"))
}

// clonedOnlyIf checks how a node, which is whole again, came back.
func (s *story) clonedOnlyIf(needed bool, node *lab.Host, since time.Time) {
	s.t.Helper()
	if needed {
		s.logs(node, since, "cloning")
	} else {
		s.noCloneSince(since)
	}
}

// ask makes a changing request with the cluster secret, and returns the answer if its status is the one wanted.
func (s *story) ask(node *lab.Host, method, path, body string, want int) string {
	s.t.Helper()
	secret, err := s.Credential(s.ctx)
	s.must(err)
	status, answer, err := node.Request(s.ctx, method, path, body, cmp.Or(s.credential, secret))
	s.must(err)
	s.must(require(status == want, "%s answers %s %s with %d, not %d: %s", node, method, path, status, want, answer))
	return answer
}

// patchConfig changes /config through a node.
func (s *story) patchConfig(node *lab.Host, patch string) {
	s.t.Helper()
	s.ask(node, http.MethodPatch, "/config", patch, http.StatusOK)
}

// startedAt tells one run of a node's PostgreSQL from another.
func (s *story) startedAt(node *lab.Host) string {
	s.t.Helper()
	return s.sql(node, "SELECT pg_postmaster_start_time()")
}

func (s *story) node(name string) *lab.Host {
	s.t.Helper()
	at := slices.IndexFunc(s.Nodes, func(h *lab.Host) bool { return h.Name == name })
	s.must(require(at >= 0, "%q is no node", name))
	return s.Nodes[at]
}

// fieldOf returns a field of a JSON object in a form that can be compared, or nothing.
func fieldOf(object, name string) string {
	var fields map[string]any
	if json.Unmarshal([]byte(object), &fields) != nil || fields[name] == nil {
		return ""
	}
	return fmt.Sprint(fields[name])
}

func hasField(object, name string) bool { return fieldOf(object, name) != "" }
