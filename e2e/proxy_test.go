package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

const (
	inClear   = "sslmode=disable"
	encrypted = "sslmode=require"
	// patientHold outlasts any failover on a loaded machine.
	patientHold = "--hold=90s"
)

// A proxied session knows the node that it reached.
type proxied struct {
	*pgconn.PgConn
	node *lab.Host
}

func (s *story) proxyOn(host *lab.Host, port int, args ...string) *lab.Proxy {
	s.t.Helper()
	p, err := host.StartProxy(s.ctx, port, args...)
	s.must(err)
	return p
}

func (s *story) tryThrough(address, options string) (proxied, error) {
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	conn, err := s.Connect(ctx, address, options)
	if err != nil {
		return proxied{}, err
	}
	results, err := conn.Exec(ctx, "SELECT host(inet_server_addr())").ReadAll()
	if err != nil {
		return proxied{}, errors.Join(err, conn.Close(ctx))
	}
	at := slices.IndexFunc(s.Nodes, func(node *lab.Host) bool { return node.IP == string(results[0].Rows[0][0]) })
	return proxied{conn, s.Nodes[at]}, nil
}

func (s *story) through(address, options string) proxied {
	s.t.Helper()
	session, err := s.tryThrough(address, options)
	s.must(err)
	s.t.Cleanup(func() { _ = session.Conn().Close() })
	return session
}

func (s *story) exec(session proxied, statement string) error {
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	return session.Exec(ctx, statement).Close()
}

// routes waits until a proxy sends writes to one node and reads to the others named.
func (s *story) routes(p *lab.Proxy, primary *lab.Host, standbys ...*lab.Host) {
	s.t.Helper()
	s.eventually(func() error {
		health, err := p.Health(s.ctx)
		if err != nil || health.Primary == nil {
			return fmt.Errorf("the proxy has no primary: %+v (%w)", health, err)
		}
		got := []string{health.Primary.Name}
		for _, server := range health.Replicas {
			got = append(got, server.Name)
		}
		want := fmt.Sprint(append([]*lab.Host{primary}, standbys...))
		return require(fmt.Sprint(got) == want, "the proxy leads to %v, not %v", got, want)
	})
}

// knocking opens one connection after another while do runs, and returns their failures.
func (s *story) knocking(address string, do func()) (failures []error) {
	var group sync.WaitGroup
	defer group.Wait()
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	group.Go(func() {
		for ctx.Err() == nil {
			if session, err := s.tryThrough(address, inClear); err != nil {
				failures = append(failures, err)
			} else {
				_ = session.Close(s.ctx)
			}
		}
	})
	do()
	return
}

func (s *story) answers(p *lab.Proxy, path string, want int, text string) error {
	status, answer, err := p.Get(s.ctx, path)
	return errors.Join(err, require(status == want && strings.Contains(answer, text), "%s answers %d, not %d with %q:\n%s", path, status, want, text, answer))
}

func TestProxyFollowsThePrimary(t *testing.T) {
	s, first := begin(t, lab.Options{SmallSegments: true, SeparateEtcd: true})
	second, third := s.Others(first)[0], s.Others(first)[1]
	byEtcd := s.proxyOn(s.Clients, 5000, patientHold, "--drain=90s", s.ConfigFile)
	// This one is told only of the member that will be lost.
	byMember := s.proxyOn(s.Clients, 5010, patientHold, "--member", second.URL())
	s.routes(byEtcd, first, second, third)
	s.routes(byMember, first, second, third)

	t.Log("the primary's agent restarts")
	kept := s.through(byEtcd.Primary, inClear)
	s.same("the primary", kept.node, first)
	s.must(errors.Join(s.knocking(byEtcd.Primary, func() {
		s.stop(first, syscall.SIGUSR2)
		s.must(first.StartAgent())
		s.same("the primary", s.whole(), first)
	})...))
	s.must(s.exec(kept, "CREATE TABLE proxied ()"))

	t.Log("a switchover")
	s.routes(byEtcd, first, second, third)
	readers := []proxied{s.through(byEtcd.Replica, inClear), s.through(byEtcd.Replica, inClear)}
	for _, failure := range s.knocking(byEtcd.Primary, func() { s.must(first.Switchover(s.ctx, second)) }) {
		// Only a session that the old primary had begun to serve may fail.
		for _, text := range []string{"57P03", "refused", "pgbaton proxy"} {
			s.must(require(!strings.Contains(failure.Error(), text), "a new connection was not held: %v", failure))
		}
	}
	for _, reader := range readers {
		s.must(s.exec(reader, "SELECT 1"))
	}
	s.same("the primary", s.whole(), second)

	t.Log("the primary's host is lost")
	s.routes(byMember, second, s.Others(second)...)
	stranded := s.through(byMember.Primary, inClear)
	s.must(second.Lose(s.ctx))
	s.must(s.answers(byMember, "/readiness", http.StatusOK, ""))
	// The first of these is dialled into the void.
	moved := s.through(byMember.Primary, inClear)
	s.must(s.exec(moved, "INSERT INTO proxied DEFAULT VALUES"))
	s.same("the other proxy's primary", s.through(byEtcd.Primary, inClear).node, moved.node)
	s.must(require(s.exec(stranded, "SELECT 1") != nil, "a session on the lost primary answered"))
	s.must(s.answers(byMember, "/metrics", http.StatusOK, `pgbaton_proxy_deposed_connections_total{scope="lab"} 1`))
	s.must(second.Mend(s.ctx))
	primary := s.end()

	t.Log("etcd is down")
	s.StopEtcd()
	late := s.proxyOn(s.Clients, 5020, patientHold, "--member", first.URL())
	for _, p := range []*lab.Proxy{byEtcd, byMember, late} {
		s.routes(p, primary, s.Others(primary)...)
		s.must(s.exec(s.through(p.Primary, inClear), "INSERT INTO proxied DEFAULT VALUES"))
	}

	t.Log("a proxy drains")
	draining := s.proxyOn(s.Clients, 5030, patientHold, "--drain=90s", "--member", first.URL())
	last := s.through(draining.Primary, inClear)
	s.must(draining.Terminate())
	s.eventually(func() error {
		conn, err := s.Dial(s.ctx, "tcp", draining.Primary)
		if err == nil {
			_ = conn.Close()
		}
		return require(errors.Is(err, syscall.ECONNREFUSED), "the port is still open (%v)", err)
	})
	s.must(s.answers(draining, "/readiness", http.StatusServiceUnavailable, ""))
	s.must(s.exec(last, "SELECT 1"))
	s.must(last.Close(s.ctx))
	ctx, cancel := context.WithTimeout(s.ctx, time.Minute)
	defer cancel()
	status, err := draining.Wait(ctx)
	s.must(err)
	s.same("the exit status", status, 0)
}
