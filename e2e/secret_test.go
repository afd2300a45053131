package e2e

import (
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

func TestNoPasswordShowsInAProcessListAnAnswerOrALog(t *testing.T) {
	s, primary := begin(t, lab.Options{SmallSegments: true, Local: lab.Settings{"log.level": "DEBUG"}})
	credential, err := s.Credential(s.ctx)
	s.must(err)
	s.must(require(credential != nil, "etcd holds no cluster secret"))
	clusterSecret, _ := credential.Password()
	conceals := func(where, text string) {
		t.Helper()
		for _, secret := range []string{lab.SuperuserPassword, lab.ReplicationPassword, clusterSecret} {
			s.must(require(!strings.Contains(text, secret), "%s shows the password %s", where, secret))
		}
	}
	inspect := func() {
		t.Helper()
		for _, node := range s.Nodes {
			processes, err := node.Processes(lab.Everything)
			s.must(err)
			for _, process := range processes {
				conceals("the process list of "+node.Name, strings.Join(process.Args, " "))
			}
			for _, path := range []string{"/patroni", "/cluster"} {
				_, answer, err := node.Get(s.ctx, path)
				s.must(err)
				conceals(path, answer)
			}
		}
	}

	// The programs that are given a password are held still, to be looked at.
	s.holdRewind(primary)
	inspect()
	s.must(primary.Kill(lab.Program("pg_rewind")))
	s.eventually(func() error {
		return require(s.count(primary, lab.Program("pg_basebackup")) > 0, "%s does not clone", primary)
	})
	inspect()

	s.must(primary.Reconnect(s.ctx))
	s.end()
	conceals("the log", s.Log.Lines().String())
}
