package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

const senderHost = "SELECT sender_host FROM pg_stat_wal_receiver WHERE status = 'streaming'"

func TestCascadeOutlivesItsSourceAndAFailover(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 4})
	primary, source, leaf := s.Nodes[0], s.Nodes[1], s.Nodes[3]
	s.configure(source, lab.Settings{"tags.clonefrom": true, "tags.nofailover": true})
	s.launchLedBy(primary)

	s.configure(leaf, lab.Settings{"tags.replicatefrom": source.Name})
	s.must(leaf.Signal(syscall.SIGHUP, lab.Agent))
	s.NonVoters = []*lab.Host{leaf}
	s.becomes(leaf, senderHost, source.IP)
	s.whole()

	asked := time.Now()
	s.ask(leaf, http.MethodPost, "/reinitialize", "{}", http.StatusOK)
	s.logs(leaf, asked, "cloning "+source.Name)
	s.becomes(leaf, senderHost, source.IP)

	s.must(source.Lose(s.ctx))
	s.becomes(leaf, senderHost, primary.IP)
	s.must(source.Mend(s.ctx))
	s.becomes(leaf, senderHost, source.IP)
	s.whole()

	s.must(primary.Kill(lab.PostgreSQL))
	s.same("the successor", s.successorOf(primary), s.Nodes[2])
	s.becomes(leaf, senderHost, source.IP)
	s.end()
}

func TestNostreamMemberLivesOnTheArchive(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 2, SmallSegments: true})
	primary, standby := s.Nodes[0], s.Nodes[1]
	archive := lab.Settings{
		"postgresql.parameters.archive_mode":       "on",
		"postgresql.parameters.archive_command":    fmt.Sprintf("cp %%p %[1]s/.%%f && mv %[1]s/.%%f %[1]s/%%f", s.Shared),
		"postgresql.recovery_conf.restore_command": fmt.Sprintf("cp %s/%%f %%p 2>/dev/null", s.Shared),
	}
	s.configure(primary, archive)
	archive["tags.nostream"] = true
	s.configure(standby, archive)
	s.must(primary.StartAgent())
	s.eventually(func() error { return primary.Check(s.ctx, "/primary") })
	s.must(standby.StartAgent())
	s.eventually(func() error { return standby.Check(s.ctx, "/replica?replication_state=in+archive+recovery") })

	s.sql(primary, "CREATE TABLE late AS SELECT 1", "SELECT pg_switch_wal()")
	s.becomes(standby, "TABLE late", "1")
	s.becomes(primary, "SELECT (SELECT count(*) FROM pg_stat_replication) + (SELECT count(*) FROM pg_replication_slots)", "0")
	s.same("the number of voters", len(s.voters()), 0)

	s.must(primary.Kill(lab.PostgreSQL))
	s.becomes(primary, currentTimeline, "00000002")
	s.sql(primary, "CREATE TABLE later AS SELECT 2", "SELECT pg_switch_wal()")
	s.becomes(standby, "TABLE later", "2")
}

func TestStandbyClusterFollowsSwitchesOverAndIsPromoted(t *testing.T) {
	s := stage(t, lab.Options{})
	origin, members := s.Nodes[0], s.Nodes[1:]
	for _, node := range members {
		s.configure(node, lab.Settings{
			"scope": "far", "restapi.auth": "admin:sesame",
			"bootstrap.dcs.standby_cluster.host": origin.IP, "bootstrap.dcs.standby_cluster.port": 5432,
		})
	}
	s.configure(origin, lab.Settings{"restapi.auth": "admin:sesame"})
	s.credential = url.UserPassword("admin", "sesame")
	s.must(s.StartAgents())
	standbyLeader := func() (leader, other *lab.Host) {
		s.eventually(func() error {
			if leader, other = members[0], members[1]; leader.Check(s.ctx, "/standby-leader") != nil {
				leader, other = other, leader
			}
			return leader.Check(s.ctx, "/standby-leader")
		})
		s.becomes(leader, senderHost, origin.IP)
		s.becomes(other, senderHost, leader.IP)
		return leader, other
	}
	reaches := func(table string, from *lab.Host, to ...*lab.Host) {
		s.sql(from, "CREATE TABLE "+table+" AS SELECT 1")
		for _, node := range to {
			s.becomes(node, "TABLE "+table, "1")
		}
	}
	leader, other := standbyLeader()
	reaches("first", origin, members...)
	s.must(require(leader.Check(s.ctx, "/primary") != nil && leader.Check(s.ctx, "/replica") != nil, "the standby leader passes for something else"))
	cloned := time.Now()

	s.switchOverByREST(leader, other)
	s.eventually(func() error { return other.Check(s.ctx, "/standby-leader") })
	standbyLeader()

	// The origin comes back on a new timeline.
	s.must(origin.Kill(lab.PostgreSQL))
	s.becomes(origin, currentTimeline, "00000002")
	reaches("second", origin, members...)

	// The two clusters change places, with nothing lost.
	leader, other = standbyLeader()
	s.patchConfig(origin, fmt.Sprintf(`{"standby_cluster":{"host":"%s,%s","port":5432}}`, other.IP, leader.IP))
	s.eventually(func() error { return origin.Check(s.ctx, "/standby-leader") })
	s.patchConfig(leader, `{"standby_cluster":null}`)
	s.eventually(func() error { return leader.Check(s.ctx, "/primary") })
	reaches("third", leader, other, origin)
	s.noCloneSince(cloned)
}
