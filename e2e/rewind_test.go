package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// undiverged checks that a node, which is whole again, shows nothing of its own branch.
func (s *story) undiverged(node *lab.Host) {
	s.t.Helper()
	s.must(node.Expect(s.ctx, lab.DivergedTables, "0"))
}

func TestAnOldPrimaryThatReturnsBeforeTheFirstCheckpointWaitsForIt(t *testing.T) {
	s := stage(t, lab.Options{SmallSegments: true, Dynamic: lab.Settings{
		"postgresql.parameters.checkpoint_timeout":    "1h",
		"postgresql.parameters.bgwriter_lru_maxpages": 0,
	}})
	old, next := s.Nodes[0], s.Nodes[1]
	s.configure(s.Nodes[2], lab.Settings{"tags.nofailover": true})
	s.launchLedBy(old)
	s.sql(old, "CREATE TABLE load (n int)")

	for range 2 {
		s.sql(old, "INSERT INTO load SELECT generate_series(1, 100000)")
		s.whole()
		// No checkpoint is slower than one that has not begun.
		s.must(next.Freeze(lab.Backend("checkpointer")))
		crashed := time.Now()
		s.must(old.CrashDiverged(s.ctx))
		s.same("the successor", s.successorOf(old), next)

		s.must(old.StartAgent())
		s.throughout(pastFailover, func() error {
			return require(old.Check(s.ctx, "/replica") != nil, "%s offers its diverged data for reading", old)
		})
		s.none("rewind before the checkpoint", s.decisions(old, crashed).With("rewinding"))

		s.must(next.Thaw())
		s.same("the primary", s.whole(), next)
		s.logs(old, crashed, "rewinding")
		s.noCloneSince(crashed)
		s.undiverged(old)
		old, next = next, old
	}
	s.end()
	s.neverLogged("are on the same timeline")
	s.neverLogged("does not contain minimum recovery point")
}

func TestARewindWithItsOwnRoleATablespaceAndSeparateWALSavesTheDivergedWAL(t *testing.T) {
	const role, password = "rewinder", "rewind-4h6tb2"
	s, old := begin(t, lab.Options{SmallSegments: true, SeparateWAL: true, Local: lab.Settings{
		"postgresql.authentication.rewind.username": role,
		"postgresql.authentication.rewind.password": password,
		"postgresql.parameters.log_connections":     "on",
	}})
	space := filepath.Join(s.Home, "tablespace")
	for _, node := range s.Nodes {
		s.run(node, "mkdir", space)
	}
	s.sql(old, fmt.Sprintf("CREATE TABLESPACE space LOCATION '%s'", space),
		"CREATE TABLE spaced TABLESPACE space AS SELECT generate_series(1, 1000) AS n")
	s.must(old.Expect(s.ctx, "SELECT rolsuper FROM pg_roles WHERE rolname = '"+role+"'", "f"))
	s.whole()

	const unique = "only-the-old-primary-had-this"
	crashed := time.Now()
	s.must(old.CrashDiverged(s.ctx, "DELETE FROM spaced", "SELECT pg_logical_emit_message(true, 'note', repeat('"+unique+"', 2))", "CHECKPOINT"))
	primary := s.successorOf(old)
	s.must(old.StartAgent())
	s.end()

	s.logs(old, crashed, "rewinding")
	s.logs(primary, crashed, "user="+role)
	s.noCloneSince(crashed)
	s.undiverged(old)
	s.must(old.Expect(s.ctx, "SELECT count(*) FROM spaced", "1000"))
	s.same("the target of pg_wal", s.run(old, "readlink", filepath.Join(s.DataDir, "pg_wal")), s.WALDir()+"\n")
	state := s.DataDir + ".pgbaton"
	s.run(old, "grep", "--recursive", "--quiet", "--devices=skip", unique, state)
	s.logs(old, crashed, state)
	s.neverLogged(password)
}

func TestARewindThatLacksWAL(t *testing.T) {
	for name, archive := range map[string]bool{"takes it from the archive": true, "gives way to a clone": false} {
		t.Run(name, func(t *testing.T) {
			s := stage(t, lab.Options{SmallSegments: true})
			if archive {
				s.useArchive()
			}
			old := s.launch()

			s.crashBeyondRewind(old)
			returned := time.Now()
			s.must(old.StartAgent())
			s.end()
			s.clonedOnlyIf(!archive, old, returned)
			s.undiverged(old)
		})
	}
}

// holdRewind crashes the primary and brings it back, as far as the middle of
// its rewind, where it stays until it is reconnected. It returns the successor.
func (s *story) holdRewind(old *lab.Host) *lab.Host {
	s.t.Helper()
	s.must(old.CrashDiverged(s.ctx))
	primary := s.successorOf(old)
	// pg_rewind creates this file once it has begun to write, and cannot finish it.
	ballast := filepath.Join(s.DataDir, "ballast")
	s.run(primary, "truncate", "--size=8M", ballast)
	s.must(old.Choke(s.ctx, 4))
	s.must(old.StartAgent())
	s.eventually(func() error {
		_, err := os.Stat(old.Path(ballast))
		return err
	})
	s.same("the number of running rewinds", s.count(old, lab.Program("pg_rewind")), 1)
	return primary
}

func TestAnInterruptedRewindIsNeverStartedButRebuilt(t *testing.T) {
	for name, interrupt := range map[string]func(s *story, target, source *lab.Host){
		"agent killed": func(s *story, target, _ *lab.Host) { s.must(target.Kill(lab.Agent)) },
		"link broken": func(s *story, _, source *lab.Host) {
			s.must(source.Signal(syscall.SIGTERM, lab.Backend(s.rewindSession(source))))
		},
		"source killed": func(s *story, target, source *lab.Host) {
			s.whole(target)
			s.must(source.Kill(lab.PostgreSQL))
			s.must(require(s.successorOf(source) != target, "the half-rewound node was elected"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, old := begin(t, lab.Options{SmallSegments: true})
			source := s.holdRewind(old)

			interrupted := time.Now()
			interrupt(s, old, source)
			s.must(old.Mend(s.ctx))
			s.end()

			s.logs(old, interrupted, "cloning")
			cloned := s.decisions(old, interrupted).With("cloning")[0].At
			if starts := s.Log.Lines().Since(interrupted).Of(old).With("starting PostgreSQL "); len(starts) > 0 {
				s.must(require(starts[0].At.After(cloned), "the half-rewound directory was started:\n%s", starts))
			}
			s.undiverged(old)
		})
	}
}

// rewindSession returns the client's address as it shows in the title of the
// backend that serves a rewind.
func (s *story) rewindSession(source *lab.Host) (client string) {
	s.t.Helper()
	s.eventually(func() error {
		client = s.sql(source, `SELECT host(client_addr) || '(' || client_port || ')' FROM pg_stat_activity
			WHERE query LIKE '%pg_read_binary_file%' AND pid <> pg_backend_pid()`)
		return require(client != "", "%s serves no rewind", source)
	})
	return client
}

func TestAStandbyThatRanPastTheForkComesBackWithoutAClone(t *testing.T) {
	for name, position := range map[string]string{"replayed": "pg_last_wal_replay_lsn()", "only received": "pg_last_wal_receive_lsn()"} {
		t.Run(name, func(t *testing.T) {
			// The stalled voter must keep its vote until the primary dies.
			s := stage(t, lab.Options{SmallSegments: true, Dynamic: lab.Settings{"failover_timeout": 8}})
			primary, voter, ahead := s.Nodes[0], s.Nodes[1], s.Nodes[2]
			s.configure(ahead, lab.Settings{"tags.nosync": true, "tags.nofailover": true})
			s.NonVoters = []*lab.Host{ahead}
			s.launchLedBy(primary)

			began := time.Now()
			if name == "only received" {
				s.sql(ahead, "SELECT pg_wal_replay_pause()")
				s.becomes(ahead, "SELECT pg_get_wal_replay_pause_state()", "paused")
			}
			s.must(primary.Freeze(lab.Backend("walsender " + lab.Replicator + " " + voter.IP + "(")))
			end := s.sql(primary, "SET synchronous_commit = local", "CREATE TABLE diverged ()", "SELECT pg_current_wal_flush_lsn()")
			s.becomes(ahead, fmt.Sprintf("SELECT %s >= '%s'", position, end), "t")
			s.stop(ahead, syscall.SIGTERM)
			s.must(primary.Kill(lab.PostgreSQL))
			s.same("the successor", s.successorOf(primary), voter)

			s.must(ahead.StartAgent())
			s.end()
			s.undiverged(ahead)
			s.noCloneSince(began)
		})
	}
}
