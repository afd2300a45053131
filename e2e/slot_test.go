package e2e

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// littleWALKept leaves it to slots to keep more than 16 MB of WAL.
func littleWALKept() lab.Settings {
	return lab.Settings{
		"postgresql.parameters.wal_keep_size": "16MB",
		"postgresql.parameters.max_wal_size":  "16MB",
	}
}

func TestSlotsKeepAnAbsentStandbysWALAcrossAFailover(t *testing.T) {
	s, primary := begin(t, lab.Options{SmallSegments: true, Dynamic: littleWALKept()})
	successor, absent := s.Others(primary)[0], s.Others(primary)[1]
	s.becomes(successor, fmt.Sprintf("SELECT restart_lsn IS NOT NULL FROM pg_replication_slots WHERE slot_name = '%s'", absent), "t")

	left := time.Now()
	s.stop(absent, syscall.SIGTERM)
	s.churn(primary, 32)
	s.whole(absent)
	s.must(primary.Kill(lab.PostgreSQL))
	s.same("the successor", s.successorOf(primary), successor)
	s.whole(absent)
	s.churn(successor, 16)

	s.must(absent.StartAgent())
	s.end()
	s.noCloneSince(left)
}

func TestAStandbyWhoseWALIsGone(t *testing.T) {
	for name, archive := range map[string]bool{"takes it from the archive": true, "is cloned": false} {
		t.Run(name, func(t *testing.T) {
			settings := littleWALKept()
			settings["postgresql.parameters.max_slot_wal_keep_size"] = "16MB"
			settings["standby_stall_timeout"] = 3
			s := stage(t, lab.Options{Nodes: 2, SmallSegments: true, Dynamic: settings})
			if archive {
				s.useArchive()
			}
			primary := s.launch()
			absent := s.Others(primary)[0]

			left := time.Now()
			s.stop(absent, syscall.SIGTERM)
			needed := s.sql(primary, "SELECT pg_walfile_name(pg_current_wal_lsn())")
			s.churn(primary, 32)
			s.eventually(func() error {
				s.sql(primary, "CHECKPOINT")
				return primary.Expect(s.ctx, "SELECT count(*) FROM pg_ls_waldir() WHERE name = '"+needed+"'", "0")
			})

			s.must(absent.StartAgent())
			s.end()
			s.clonedOnlyIf(!archive, absent, left)
			s.becomes(primary, fmt.Sprintf("SELECT active AND wal_status <> 'lost' FROM pg_replication_slots WHERE slot_name = '%s'", absent), "t")
		})
	}
}

func TestAnAbsentMembersSlotCannotFillThePrimarysDisk(t *testing.T) {
	const volumeMegabytes = 128
	settings := littleWALKept()
	settings["standby_stall_timeout"] = 3
	s := stage(t, lab.Options{Nodes: 2, SmallSegments: true, SeparateWAL: true, Dynamic: settings})
	primary, absent := s.Nodes[0], s.Nodes[1]
	s.must(primary.Mount(s.ctx, s.WALVolume, volumeMegabytes))
	s.launchLedBy(primary)
	s.sql(primary, "SELECT pg_create_physical_replication_slot('made_by_a_user')")

	s.stop(absent, syscall.SIGTERM)
	for range volumeMegabytes * 3 / 2 / 8 {
		s.churn(primary, 8)
		time.Sleep(250 * time.Millisecond) // steady writes, not a burst
	}
	s.neverLogged("No space left on device")
	s.undisturbed(primary)

	s.must(absent.StartAgent())
	s.end()
	s.must(primary.Expect(s.ctx, "SELECT count(*) FROM pg_replication_slots WHERE slot_name = 'made_by_a_user'", "1"))
}
