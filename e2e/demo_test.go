package e2e

import (
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

func TestTheDemosDrillLosesNothingAndLeavesNothing(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 1})

	output := s.run(s.Clients, "env", "TMPDIR="+s.Shared, "pgbaton", "demo", "--drill", "--pg-bin", s.BinDir)
	s.must(require(strings.Contains(output, "Acknowledged commits missing: 0 of"), "the drill does not report its commits:\n%s", output))
	s.same("what is left on disk", s.run(s.Clients, "ls", s.Shared), "")
	s.same("the number of processes left", s.count(s.Clients, lab.PostgreSQL, lab.Guard, lab.Program("pgbaton")), 0)
}
