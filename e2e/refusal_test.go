package e2e

import (
	"errors"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// saysOnce checks that exactly one line of output names the cause.
func saysOnce(output, cause string) error {
	n := len(regexp.MustCompile("(?im)^.*(?:"+cause+").*$").FindAllString(output, -1))
	return require(n == 1 && !strings.Contains(output, "goroutine "), "one line should match %q, but the output is:\n%s", cause, output)
}

// refused checks the outcome of running an agent that should not start.
func (s *story) refused(err error, cause string) {
	s.t.Helper()
	exit, ok := errors.AsType[*lab.ExitError](err)
	s.must(require(ok && exit.Status > 0 && exit.Status != timedOut, "the agent should have refused to run, but: %v", err))
	s.must(saysOnce(exit.Output, cause))
}

// timedOut is the exit status of timeout(1).
const timedOut = 124

func (s *story) agentCommand() []string {
	return []string{"timeout", "--kill-after=5", "60", "pgbaton", s.ConfigFile}
}

func (s *story) hasNoData(node *lab.Host) {
	s.t.Helper()
	entries, err := os.ReadDir(node.Path(s.DataDir))
	s.must(require(errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0, "%s made a data directory", node))
}

func TestAnAgentThatCannotRunSaysWhyAndTouchesNothing(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 1})
	node := s.Nodes[0]
	busy := node.IP + ":2379" // the lab's etcd

	for _, mistake := range []struct {
		config lab.Settings
		cause  string
	}{
		{lab.Settings{"postgresql.listen": "0.0.0.0:port"}, `postgresql\.listen`},
		{lab.Settings{"scope": nil}, "scope"},
		{lab.Settings{"restapi.listen": busy}, "in use"},
		{lab.Settings{"postgresql.listen": busy}, "in use"},
	} {
		s.configure(node, mistake.config)
		_, err := node.Run(s.ctx, s.agentCommand()...)
		s.refused(err, mistake.cause)
		s.hasNoData(node)
	}

	s.configure(node, nil)
	_, err := node.RunAsRoot(s.ctx, s.agentCommand()...)
	s.refused(err, `\broot\b`)
	s.hasNoData(node)

	// None of that stands in the way of a proper start.
	s.launch()
	s.end()
}

func TestAnAgentWaitsForAnUnreachableEtcdAndSaysSoOnce(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 1})
	node := s.Nodes[0]
	const trouble = "cannot|unreachable|not answer|no answer"
	saidOnce := func() error {
		return saysOnce(s.decisions(node, time.Time{}).String(), "etcd.*(?:"+trouble+")|(?:"+trouble+").*etcd")
	}

	s.StopEtcd()
	s.must(node.StartAgent())
	s.eventually(saidOnce)
	s.throughout(6*time.Second, saidOnce)
	s.must(require(node.Agent.Running(), "the agent gave up"))
	s.hasNoData(node)

	s.must(s.StartEtcd())
	s.launch()
	s.end()
}

func TestADataDirectoryOfAnotherClusterIsRefusedUntouched(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 2, SmallSegments: true})
	primary, stranger := s.Nodes[0], s.Nodes[1]
	s.must(primary.StartAgent())
	s.whole(stranger)
	s.startWrites()
	s.run(stranger, "initdb", "--no-sync", "--wal-segsize=1", s.DataDir)
	fingerprint := func() string {
		return s.run(stranger, "sh", "-c", `find "$1" -type f -exec cksum {} + | sort | cksum`, "fingerprint", s.DataDir)
	}
	before := fingerprint()

	_, err := stranger.Run(s.ctx, s.agentCommand()...)
	s.refused(err, "(another|different) cluster|system identifier")
	s.same("the directory's checksum", fingerprint(), before)

	s.run(stranger, "mv", s.DataDir, s.DataDir+".other")
	s.must(stranger.StartAgent())
	s.whole()
	s.undisturbed(primary)
	s.end()
}
