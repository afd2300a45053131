package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// behindPoolers returns a whole cluster whose agents pause these poolers, with time to spare on a busy machine.
func behindPoolers(t *testing.T, nodes int, changes lab.Settings, poolers ...lab.Pooler) (*story, *lab.Host) {
	t.Helper()
	settings := lab.PoolerSettings(poolers...)
	settings["pgbouncer.pause_timeout"] = 30
	maps.Copy(settings, changes)
	s, primary := begin(t, lab.Options{Nodes: nodes, Local: settings})
	s.sql(primary, "CREATE TABLE pooled (n int)")
	return s, primary
}

// sessionAt opens a session, and runs statements in it.
func (s *story) sessionAt(address, database, statements string) *pgconn.PgConn {
	s.t.Helper()
	conn, err := s.Login(s.ctx, address, database)
	s.must(err)
	s.t.Cleanup(func() { _ = conn.Conn().Close() })
	s.must(conn.Exec(s.ctx, statements).Close())
	return conn
}

// keepWritingThrough starts clients that may meet no error. The function that
// it returns waits until each has committed again.
func (s *story) keepWritingThrough(poolers ...lab.Pooler) (unharmed func()) {
	type client struct {
		commits atomic.Int64
		failure atomic.Pointer[error]
	}
	var clients []*client
	for _, pooler := range slices.Repeat(poolers, 2) {
		c, conn := &client{}, s.sessionAt(pooler.Address(), "postgres", "SELECT 1")
		clients = append(clients, c)
		go func() {
			for {
				for _, statement := range []string{"BEGIN", "INSERT INTO pooled VALUES (1)", "SELECT pg_sleep(0.02)", "COMMIT"} {
					if err := conn.Exec(s.ctx, statement).Close(); err != nil {
						c.failure.Store(new(fmt.Errorf("a client of %s failed: %w", pooler.Address(), err)))
						return
					}
				}
				c.commits.Add(1)
			}
		}()
	}
	return func() {
		s.t.Helper()
		for _, c := range clients {
			before := c.commits.Load()
			s.eventually(func() error {
				if failure := c.failure.Load(); failure != nil {
					s.must(*failure)
				}
				return require(c.commits.Load() > before+1, "a client of PgBouncer commits nothing")
			})
		}
	}
}

func (s *story) poolerIs(pooler lab.Pooler, paused bool) {
	s.t.Helper()
	refusal := map[bool]string{true: "already suspended/paused", false: "cannot pause admin db"}[paused]
	s.eventually(func() error {
		err := s.Command(s.ctx, pooler, "PAUSE pgbouncer")
		return require(strings.Contains(fmt.Sprint(err), refusal), "PgBouncer answers %v", err)
	})
}

func (s *story) leadsTo(address string, nodes ...*lab.Host) {
	s.t.Helper()
	s.eventually(func() error {
		ip, err := s.Ask(s.ctx, address, "SELECT host(inet_server_addr())")
		reached := slices.ContainsFunc(nodes, func(node *lab.Host) bool { return node.IP == ip })
		return errors.Join(err, require(reached, "%s leads to %q, not to %v", address, ip, nodes))
	})
}

func TestPoolsHoldClientsThroughHandovers(t *testing.T) {
	const viaHAProxy, viaProxy, operators, absent lab.Pooler = 6432, 6433, 6434, 6435
	s, primary := behindPoolers(t, 3, nil, viaHAProxy, viaProxy, operators, absent)
	_, err := s.StartShippedHAProxy()
	s.must(err)
	proxy, err := s.Clients.StartProxy(s.ctx, 7000, s.ConfigFile)
	s.must(err)
	s.must(s.StartPooler(s.ctx, viaHAProxy, lab.HAProxyPrimary))
	s.must(s.StartPooler(s.ctx, viaProxy, proxy.Primary))
	s.must(s.StartPooler(s.ctx, operators, lab.HAProxyPrimary))
	s.must(s.Command(s.ctx, operators, "PAUSE"))
	s.sessionAt(viaHAProxy.Address(), "sessions", "SELECT 1")
	unharmed := s.keepWritingThrough(viaHAProxy, viaProxy)
	unharmed()

	s.must(primary.Switchover(s.ctx, nil))
	unharmed()
	second := s.whole()
	s.leadsTo(viaHAProxy.Address(), second)
	s.leadsTo(lab.HAProxyStandbys, s.Others(second)...)

	s.stop(second, syscall.SIGTERM)
	unharmed()
	s.must(second.StartAgent())
	s.end()
	s.poolerIs(operators, true)
	s.logs(primary, time.Time{}, absent.Address())
	s.neverLogged("outlasted") // as the session would have
	s.neverLogged(lab.PoolerPassword)
}

func TestPoolsAreNeverLeftPaused(t *testing.T) {
	const pooler lab.Pooler = 6432
	s, primary := behindPoolers(t, 3, nil, pooler)
	_, err := s.StartShippedHAProxy()
	s.must(err)
	s.must(s.StartPooler(s.ctx, pooler, lab.HAProxyPrimary))
	// An open transaction holds a switchover with the pool paused.
	halfWay := func(primary *lab.Host) {
		t.Helper()
		s.sessionAt(pooler.Address(), "postgres", "BEGIN; INSERT INTO pooled VALUES (1)")
		go func() { _ = primary.Switchover(s.ctx, nil) }()
		s.poolerIs(pooler, true)
	}

	// Only the disks know of the pause.
	halfWay(primary)
	for _, node := range s.Nodes {
		s.must(node.Kill(lab.Agent))
	}
	s.must(s.StartAgents())
	s.poolerIs(pooler, false)

	primary = s.whole()
	halfWay(primary)
	s.must(primary.Freeze(lab.Agent))
	s.poolerIs(pooler, false)
	s.successorOf(primary)
	s.must(primary.Thaw())

	primary = s.whole()
	s.must(s.AwaitRoute(s.ctx, lab.HAProxyPrimary))
	stranded := s.sessionAt(lab.HAProxyPrimary, "postgres", "SELECT 1")
	halfWay(primary)
	s.must(primary.Lose(s.ctx))
	successor := s.successorOf(primary)
	s.poolerIs(pooler, false)
	s.leadsTo(pooler.Address(), successor)
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	s.must(require(stranded.WaitForNotification(ctx) != nil && ctx.Err() == nil, "HAProxy left a session open on a lost host"))
	s.must(primary.Mend(s.ctx))
	s.end()
}

func TestPoolsWaitForAVirtualIPButNotForALongTransaction(t *testing.T) {
	const pooler lab.Pooler = 6432
	route := net.JoinHostPort(virtualIP, "5432")
	s, primary := behindPoolers(t, 2, lab.Settings{"pgbouncer.routes": route}, pooler)
	standby := s.Others(primary)[0]
	ip := func(host *lab.Host, args ...string) {
		t.Helper()
		_, err := host.RunAsRoot(s.ctx, append([]string{"ip"}, args...)...)
		s.must(err)
	}
	ip(primary, "address", "add", virtualIP+"/24", "dev", "eth0")
	s.must(s.StartPooler(s.ctx, pooler, route))
	unharmed := s.keepWritingThrough(pooler)

	// The address stays behind until the successor has long been taking writes.
	s.must(primary.Switchover(s.ctx, standby))
	time.Sleep(300 * time.Millisecond)
	ip(primary, "address", "del", virtualIP+"/24", "dev", "eth0")
	ip(s.Clients, "neighbour", "flush", "to", virtualIP)
	ip(standby, "address", "add", virtualIP+"/24", "dev", "eth0")
	unharmed()

	s.whole()
	s.configure(standby, lab.Settings{"pgbouncer.pause_timeout": 3, "pgbouncer.routes": nil})
	s.ask(standby, http.MethodPost, "/reload", "", http.StatusAccepted)
	long := s.sessionAt(pooler.Address(), "postgres", "BEGIN; INSERT INTO pooled VALUES (2)")
	s.must(standby.Switchover(s.ctx, primary))
	s.poolerIs(pooler, false)
	s.must(require(long.Exec(s.ctx, "COMMIT").Close() != nil, "a transaction outlived its primary"))
	s.same("the primary", s.end(), primary)
}

func TestPoolsOfHAProxyRideOutRestarts(t *testing.T) {
	s, primary := begin(t, lab.Options{Nodes: 1})
	_, err := s.StartShippedHAProxy()
	s.must(err)
	s.leadsTo(lab.HAProxyStandbys, primary)
	// A busy machine can make a restart longer than HAProxy is meant to bear, so it may take another.
	s.eventually(func() error {
		s.must(s.AwaitRoute(s.ctx, lab.HAProxyPrimary))
		session := s.sessionAt(lab.HAProxyPrimary, "postgres", "SELECT 1")
		s.stop(primary, syscall.SIGUSR2)
		time.Sleep(400 * time.Millisecond) // some checks must fail
		_, connecting := s.Ask(s.ctx, lab.HAProxyPrimary, "SELECT 1")
		s.must(primary.StartAgent())
		s.whole()
		return errors.Join(connecting, session.Exec(s.ctx, "SELECT 1").Close())
	})

	// With no primary, a new connection waits for one.
	s.eventually(func() error {
		s.stop(primary, syscall.SIGTERM)
		time.Sleep(2 * time.Second) // until HAProxy has given the node up
		held := make(chan error, 1)
		go func() {
			conn, err := s.Login(s.ctx, lab.HAProxyPrimary, "postgres")
			if err == nil {
				err = conn.Close(s.ctx)
			}
			held <- err
		}()
		s.must(primary.StartAgent())
		s.whole()
		return <-held
	})
	s.end()
}
