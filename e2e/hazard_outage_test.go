package e2e

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// session opens a session that lasts until the test ends, unless it is closed.
func (s *story) session(node *lab.Host) *pgconn.PgConn {
	s.t.Helper()
	conn, err := node.Connect(s.ctx)
	s.must(err)
	s.t.Cleanup(func() { _ = conn.Conn().Close() })
	return conn
}

// takeEveryConnection opens sessions until the server has no room for another.
func (s *story) takeEveryConnection(node *lab.Host) (sessions []*pgconn.PgConn) {
	s.t.Helper()
	for {
		conn, err := node.Connect(s.ctx)
		if err != nil {
			s.must(require(strings.Contains(err.Error(), "too many clients"), "%v", err))
			return sessions
		}
		sessions = append(sessions, conn)
	}
}

func TestAnOverloadedPrimaryThatStillCommitsKeepsItsRole(t *testing.T) {
	s, primary := begin(t, lab.Options{SmallSegments: true, Dynamic: lab.Settings{
		"primary_hang_timeout": 3, "failover_timeout": 3, "postgresql.parameters.max_connections": 25,
	}})

	// API clients stop in a request's head, in its body, and before reading the answers.
	for range 30 {
		for _, text := range []string{
			"GET /primary HTTP/1.1\r\nHo",
			"POST /switchover HTTP/1.1\r\nHost: lab\r\nContent-Length: 99\r\n\r\n{",
			strings.Repeat("GET /patroni HTTP/1.1\r\nHost: lab\r\n\r\n", 200),
		} {
			conn, err := s.Dial(s.ctx, "tcp", primary.IP+":8008")
			s.must(err)
			t.Cleanup(func() { _ = conn.Close() })
			_, err = io.WriteString(conn, text)
			s.must(err)
		}
	}

	// The log's pipe fills, and then a standby's loss gives the agent something to log.
	// The postmaster blocks too, when it logs the reload that would drop that voter.
	release := s.Log.Block(primary)
	defer release()
	go func() { _, _ = primary.SQL(s.ctx, "DO $$ BEGIN RAISE LOG '%', repeat(E'x\\n', 200000); END $$") }()
	s.becomes(primary, "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'DO %'", "1")
	standby := s.Others(primary)[0]
	s.must(standby.Freeze(lab.Agent))
	s.keepsWriting(primary, 2*pastFailover)
	released := time.Now()
	release()
	s.logs(primary, released, "its agent is silent")
	s.must(standby.Thaw())
	s.whole()

	// The agent loses its sessions, and finds no room for new ones.
	admin := s.session(primary)
	hogs := s.takeEveryConnection(primary)
	const agents = " FROM pg_stat_activity WHERE application_name = 'pgbaton'"
	s.eventually(func() error {
		s.must(primary.Freeze(lab.Agent))
		_, err := admin.Exec(s.ctx, "SELECT pg_terminate_backend(pid, 1000)"+agents).ReadAll()
		s.must(err)
		hogs = append(hogs, s.takeEveryConnection(primary)...)
		s.must(primary.Thaw())
		left := admin.ExecParams(s.ctx, "SELECT pid"+agents, nil, nil, nil, nil).Read()
		s.must(left.Err)
		return require(len(left.Rows) == 0, "the agent has a session")
	})
	s.says(primary, "too many clients")
	s.keepsWriting(primary, 2*pastFailover)
	for _, hog := range hogs {
		s.must(hog.Close(s.ctx))
	}
	s.whole()
	s.undisturbed(primary)
	s.end()
}

func TestAgentsOutlastHungLookUpsAndFollowChangedAddresses(t *testing.T) {
	s := stage(t, lab.Options{SmallSegments: true})
	name := func(node *lab.Host) string { return node.Name + ".lab.test" }
	publish := func(addresses map[string]string) {
		t.Helper()
		for _, node := range s.Nodes {
			s.must(node.SetNames(addresses))
		}
	}
	move := func(first int) map[string]string {
		t.Helper()
		addresses := map[string]string{}
		for i, node := range s.Nodes {
			address, err := node.Readdress(s.ctx, first+i)
			s.must(err)
			addresses[name(node)] = address
		}
		return addresses
	}
	for _, node := range s.Nodes {
		s.must(node.OwnResolver(s.ctx))
		s.configure(node, lab.Settings{
			"etcd3.hosts":    []string{"gone.lab.test:2379", node.IP + ":2379"},
			"restapi.listen": "0.0.0.0:8008", "restapi.connect_address": name(node) + ":8008",
			"postgresql.connect_address": name(node) + ":5432",
		})
	}
	addresses := move(100)
	publish(addresses)
	primary := s.launch()

	// No name resolves, and an agent starts in that state.
	publish(nil)
	restarted := s.Others(primary)[0]
	s.must(restarted.Kill(lab.Agent))
	s.must(restarted.StartAgent())
	s.eventually(func() error { _, err := restarted.Status(s.ctx); return err })
	s.keepsWriting(primary, pastFailover)
	publish(addresses)
	s.whole()
	s.undisturbed(primary)

	// Every open connection now leads nowhere.
	moved := time.Now()
	publish(move(110))
	s.eventually(func() error { return s.whole().Switchover(s.ctx, nil) })
	s.end()
	s.noCloneSince(moved)
}
