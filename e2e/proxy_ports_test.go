package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/testcert"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

func hasCode(err error, code string) error {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return require(ok && refusal.Code == code, "the error is %v, not PostgreSQL's %s", err, code)
}

// sendCancel sends a session's cancel request in clear if settings is nil, and with an ALPN as direct TLS.
func (s *story) sendCancel(address string, session proxied, settings *tls.Config) {
	s.t.Helper()
	conn, err := s.Dial(s.ctx, "tcp", address)
	s.must(err)
	defer func() { _ = conn.Close() }()
	s.must(conn.SetDeadline(time.Now().Add(patience)))
	say := func(message pgproto3.FrontendMessage) {
		packet, err := message.Encode(nil)
		s.must(err)
		_, err = conn.Write(packet)
		s.must(err)
	}
	if settings != nil && settings.NextProtos == nil {
		say(&pgproto3.SSLRequest{})
		answer := make([]byte, 1)
		_, err := io.ReadFull(conn, answer)
		s.must(err)
		s.same("the answer to a request for TLS", string(answer), "S")
	}
	if settings != nil {
		conn = tls.Client(conn, settings)
	}
	say(&pgproto3.CancelRequest{ProcessID: session.PID(), SecretKey: session.SecretKey()})
	_, err = io.Copy(io.Discard, conn)
	s.must(err)
}

func (s *story) cancels(address string, session proxied, settings *tls.Config) {
	s.t.Helper()
	ended := make(chan error, 1)
	go func() { ended <- s.exec(session, "SELECT pg_sleep(600)") }()
	s.becomes(session.node, fmt.Sprint("SELECT wait_event FROM pg_stat_activity WHERE pid = ", session.PID()), "PgSleep")
	s.sendCancel(address, session, settings)
	s.must(hasCode(<-ended, "57014"))
}

func TestProxyServesReadsTLSAndCancelsWithinItsLimits(t *testing.T) {
	s := stage(t, lab.Options{SmallSegments: true})
	authority := testcert.NewAuthority()
	server := authority.IssueTo("server", lab.Names(append(s.Others(), s.Clients)...)...)
	settings := lab.Settings{
		"postgresql.parameters.ssl":           "on",
		"postgresql.parameters.ssl_cert_file": s.shareSecret("server.crt", server.PEM),
		"postgresql.parameters.ssl_key_file":  s.shareSecret("server.key", server.KeyPEM),
	}
	for _, node := range s.Nodes {
		s.configure(node, settings)
	}
	primary := s.launch()
	s.stopWrites()
	standbys := s.Others(primary)
	p := s.proxyOn(s.Clients, 5000, patientHold, "--max-lag=1MB", s.ConfigFile)
	s.routes(p, primary, standbys...)

	t.Log("reads are spread, and a cancel request finds each")
	one, other := s.through(p.Replica, inClear), s.through(p.Replica, inClear)
	s.same("the number of standbys with no reader", len(s.Others(one.node, other.node, primary)), 0)
	s.cancels(p.Replica, one, nil)
	s.cancels(p.Replica, other, nil)

	t.Log("TLS passes through, with its cancel requests")
	verified := "sslmode=verify-full&sslrootcert=" + s.shareSecret("ca.crt", authority.PEM)
	s.cancels(p.Primary, s.through(p.Primary, verified), nil)
	unverified := &tls.Config{InsecureSkipVerify: true}
	for range 3 {
		s.cancels(p.Replica, s.through(p.Replica, encrypted), unverified)
	}
	if version, _ := strconv.Atoi(s.sql(primary, "SHOW server_version_num")); version >= 170000 {
		direct := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"postgresql"}}
		s.cancels(p.Replica, s.through(p.Replica, encrypted+"&sslnegotiation=direct"), direct)
	}

	t.Log("at the limit")
	small := s.proxyOn(s.Clients, 5010, patientHold, "--max-connections=1", s.ConfigFile)
	only := s.through(small.Primary, encrypted)
	_, err := s.tryThrough(small.Replica, inClear)
	s.must(hasCode(err, "53300"))
	_, err = s.Clients.Run(s.ctx, "psql", "postgres://"+small.Primary, "-c", "")
	s.must(require(err != nil && strings.Contains(err.Error(), "too many connections"), "psql was told %v", err))
	s.cancels(small.Primary, only, nil)
	s.cancels(small.Primary, only, unverified)
	go func() { _ = s.exec(only, "SELECT pg_sleep(600)") }()
	s.becomes(primary, fmt.Sprint("SELECT wait_event FROM pg_stat_activity WHERE pid = ", only.PID()), "PgSleep")
	_, err = s.tryThrough(small.Primary, encrypted)
	s.must(require(err != nil, "a session got past the limit by the way that is kept for cancel requests"))
	s.must(s.answers(small, "/metrics", http.StatusOK, `refused_total{port="primary",reason="limit",scope="lab"} 2`))

	t.Log("standbys fall behind")
	for i, standby := range standbys {
		s.sql(standby, "SELECT pg_wal_replay_pause()")
		s.sql(primary, "SELECT pg_logical_emit_message(true, 'ballast', repeat('x', 2000000))")
		s.routes(p, primary, standbys[i+1:]...)
		s.same("the reader's server", s.through(p.Replica, encrypted).node, append(s.Others(primary), primary)[i+1])
	}
	for _, standby := range standbys {
		s.sql(standby, "SELECT pg_wal_replay_resume()")
	}
	s.routes(p, primary, standbys...)

	t.Log("a proxy shares the primary's host")
	beside := s.proxyOn(primary, 5000, patientHold, s.ConfigFile)
	s.through(beside.Primary, encrypted)
	settings["postgresql.pg_hba"] = []string{
		"host all all samehost trust", "local all all scram-sha-256", "host all all all scram-sha-256", "host replication all all scram-sha-256",
	}
	s.configure(primary, settings)
	s.ask(primary, http.MethodPost, "/reload", "", http.StatusAccepted)
	s.eventually(func() error {
		session, err := s.tryThrough(beside.Primary, inClear)
		if err == nil {
			_ = session.Close(s.ctx)
		}
		return errors.Join(hasCode(err, "28000"), require(strings.Contains(fmt.Sprint(err), "pg_hba.conf on "+primary.Name), "told %v", err))
	})
	_, err = s.tryThrough(beside.Primary, encrypted)
	s.must(require(err != nil, "a remote client was trusted under TLS"))
	s.run(primary, "psql", "postgres://"+beside.Primary, "-c", "")
	s.through(p.Primary, encrypted)
	_, err = s.Clients.Run(s.ctx, "psql", "postgres://postgres:wrong@"+p.Primary, "-c", "")
	s.must(require(err != nil, "a wrong password was taken"))
}
