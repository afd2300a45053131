package e2e

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

const systemID = "SELECT system_identifier FROM pg_control_system()"

// says waits until a node's status contains text.
func (s *story) says(node *lab.Host, text string) {
	s.t.Helper()
	s.eventually(func() error {
		status, err := node.Status(s.ctx)
		if err != nil {
			return err
		}
		return require(strings.Contains(status.Doing, text), "%s does not say %q, but: %s", node, text, status.Doing)
	})
}

func (s *story) notPrimary(node *lab.Host) error {
	return require(node.Check(s.ctx, "/primary") != nil, "%s answers 200 on /primary", node)
}

func TestARestartedPrimaryHidesARowThatNoStandbyHas(t *testing.T) {
	s, primary := begin(t, lab.Options{Nodes: 2, SmallSegments: true, Dynamic: lab.Settings{"synchronous_mode_strict": true}})
	standby := s.Others(primary)[0]
	const rows = "SELECT count(*) FROM pending"
	s.sql(primary, "CREATE TABLE pending (n int)")

	s.must(standby.Lose(s.ctx))
	go func() { _, _ = primary.SQL(s.ctx, "INSERT INTO pending VALUES (1)") }()
	s.becomes(primary, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%INTO pending%'", "1")
	crashed := time.Now()
	s.must(primary.Kill(lab.PostgreSQL))

	hidden := func() error {
		count, err := primary.SQL(s.ctx, rows)
		return require(err != nil || count == "0", "a client read a row that only %s has", primary)
	}
	s.eventually(func() error {
		s.must(hidden())
		return require(len(s.Log.Lines().Since(crashed).Of(primary).With("is ready to accept connections")) > 0, "%s is no primary again", primary)
	})
	s.throughout(2*time.Second, hidden)

	s.must(standby.Mend(s.ctx))
	s.end()
	s.becomes(standby, rows, "1")
}

func TestAStandbyListBlankedByAlterSystemIsRestored(t *testing.T) {
	s, primary := begin(t, lab.Options{SmallSegments: true})
	list, altered := s.sql(primary, "SHOW synchronous_standby_names"), time.Now()

	s.sql(primary, "ALTER SYSTEM SET synchronous_standby_names = ''", "SELECT pg_reload_conf()")
	s.logs(primary, altered, "synchronous_standby_names was changed")
	s.becomes(primary, "SHOW synchronous_standby_names", list)
	s.whole()
	s.undisturbed(primary)

	// The voters are recorded again, so commits made while nothing is shipped must not be acknowledged.
	s.must(primary.Freeze(lab.Backend("walsender")))
	time.Sleep(300 * time.Millisecond)
	s.must(primary.Kill(lab.PostgreSQL))
	s.end()
}

func TestAPrimaryMadeByHandIsStopped(t *testing.T) {
	s, old := begin(t, lab.Options{SmallSegments: true})
	s.must(old.CrashDiverged(s.ctx))
	primary := s.successorOf(old)
	// Until an agent sees it, nothing can keep clients that know its address from such a server.
	s.stopWrites()
	comesBack := func(since time.Time) {
		t.Helper()
		s.eventually(func() error {
			s.must(s.notPrimary(old))
			return primary.Feeds(s.ctx, s.Others(primary)...)
		})
		s.logs(old, since, "it runs as a primary")
		s.same("the primary", s.whole(), primary)
	}

	started := time.Now()
	s.run(old, "pg_ctl", "start", "-D", s.DataDir, "-l", filepath.Join(s.Home, "by-hand.log"))
	s.must(old.Expect(s.ctx, "SELECT pg_is_in_recovery()", "f"))
	s.must(old.StartAgent())
	comesBack(started)
	s.must(old.Expect(s.ctx, lab.DivergedTables, "0"))

	promoted := time.Now()
	s.run(old, "pg_ctl", "promote", "--no-wait", "-D", s.DataDir)
	s.logs(old, promoted, "selected new timeline")
	comesBack(promoted)

	s.startWrites()
	s.end()
}

func TestAPrimaryWithAnEmptyDataDirectoryGivesUpTheLead(t *testing.T) {
	s, primary := begin(t, lab.Options{SmallSegments: true, SeparateEtcd: true})
	id, began := s.sql(primary, systemID), time.Now()

	// The server makes files while they are being removed, so rm may complain.
	s.run(primary, "sh", "-c", `rm -rf "$1"/* || true`, "empty", s.DataDir)
	s.successorOf(primary)
	primary = s.whole()

	// Now all hosts reboot, the primary first, and without the volume that holds its data and state.
	s.must(primary.Lose(s.ctx))
	for _, standby := range s.Others(primary) {
		s.must(standby.Lose(s.ctx))
	}
	s.run(primary, "rm", "-r", s.DataDir, s.DataDir+".pgbaton")
	s.must(primary.Mend(s.ctx))
	s.commitsWait()
	s.hasNoData(primary)
	for _, standby := range s.Others(primary) {
		s.must(standby.Mend(s.ctx))
	}
	s.successorOf(primary)
	s.must(s.end().Expect(s.ctx, systemID, id))
	s.none("bootstrap", s.Log.Lines().Since(began).With("creating a new cluster"))
}

func TestHalfACloneIsNoCandidateWhenItsSourceDies(t *testing.T) {
	s, old := begin(t, lab.Options{SmallSegments: true})
	source := s.crashBeyondRewind(old)
	s.run(old, "touch", filepath.Join(s.DataDir, keepsake))
	s.must(old.Choke(s.ctx, 12))
	s.must(old.StartAgent())
	s.becomes(source, "SELECT count(*) FROM pg_stat_progress_basebackup WHERE backup_streamed > 0", "1")
	s.whole(old)

	s.must(source.Lose(s.ctx))
	s.same("the successor", s.successorOf(source), s.Others(old, source)[0])
	s.must(require(s.hasKeepsake(old), "the old data went before any copy was whole"))

	s.must(old.Reconnect(s.ctx))
	s.whole(source)
	s.must(source.Mend(s.ctx))
	s.end()
}

func TestASecondAgentWithAMembersNameIsRefused(t *testing.T) {
	s := stage(t, lab.Options{SmallSegments: true})
	newcomer := s.Nodes[2]
	for _, member := range s.Others(newcomer) {
		s.must(member.StartAgent())
	}
	primary := s.whole(newcomer)
	s.startWrites()

	for _, member := range s.Others(newcomer) {
		s.configure(newcomer, lab.Settings{"name": member.Name})
		_, err := newcomer.Run(s.ctx, s.agentCommand()...)
		s.refused(err, "another agent is running as")
		s.hasNoData(newcomer)
		keys, err := s.Keys(s.ctx)
		s.must(err)
		key := keys["members/"+member.Name].Value
		s.must(require(strings.Contains(key, member.IP), "%s has lost its member key: %s", member, key))
	}

	s.configure(newcomer, nil)
	s.must(newcomer.StartAgent())
	s.whole()
	s.undisturbed(primary)
	s.end()
}

func TestAReturningStandbyIgnoresAForeignTimelineInTheArchive(t *testing.T) {
	s, _, late := stageForeignTimeline(t)
	returned := time.Now()
	s.must(late.StartAgent())
	s.end()
	for _, node := range s.Nodes {
		s.must(node.Expect(s.ctx, lab.DivergedTables, "0"))
	}
	s.none("replay of the foreign branch", s.Log.Lines().Since(returned).With(`restored log file "000000020`))
	s.noCloneSince(returned)
}

func TestAnAsynchronousStandbyKnownToLagIsNotPromoted(t *testing.T) {
	s, primary := begin(t, lab.Options{Nodes: 2, SmallSegments: true, Dynamic: lab.Settings{
		"synchronous_mode": false, "ttl": 20, "loop_wait": 10, "retry_timeout": 3,
	}})
	standby := s.Others(primary)[0]

	s.must(primary.AvoidEtcdLead(s.ctx))
	s.must(standby.CutPort(s.ctx, 5432, primary))
	s.sql(primary, emitWAL(10<<20))
	s.eventually(func() error {
		status, err := standby.Status(s.ctx)
		return require(err == nil && status.Lag != nil && status.Lag.ReceiveBytes >= 10<<20, "%s does not know of the burst", standby)
	})
	s.must(primary.Lose(s.ctx))
	s.says(standby, "promoting me would lose")
	s.must(standby.Expect(s.ctx, "SELECT pg_is_in_recovery()", "t"))

	s.must(standby.Reconnect(s.ctx))
	s.must(primary.Mend(s.ctx))
	s.end()
}
