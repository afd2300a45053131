//go:build kubernetes

package kube_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/e2e/kube"
	"github.com/pgbaton/pgbaton/internal/ledger"
)

const (
	patience     = 2 * time.Minute
	queryTimeout = 10 * time.Second
)

// A release is one installation of the chart, and the writes made to it.
type release struct {
	*kube.Cluster
	// t is the step that is running.
	t        *testing.T
	name     string
	replicas int
	// values are the arguments of --set so far.
	values   []string
	password string
	// tls is nil unless the release has TLS on.
	tls *tls.Config
	// readWrite is the Service's address, which a new installation changes.
	readWrite atomic.Value
	writes    *ledger.Ledger
	// audited is how many of them were last found on every member.
	audited int
}

func (r *release) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func require(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (r *release) eventually(check func() error) {
	r.t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting: %v", err)
		}
		time.Sleep(250 * time.Millisecond)
	}
}

func (r *release) run(args ...string) string {
	r.t.Helper()
	output, err := r.Run(r.t.Context(), args...)
	r.must(err)
	return output
}

// object returns the name of one of the chart's objects.
func (r *release) object(suffix string) string { return r.name + "-pgbaton" + suffix }

// helm installs or upgrades the release, with further values.
func (r *release) helm(verb string, values ...string) {
	r.t.Helper()
	r.values = append(r.values, values...)
	args := []string{"helm", verb, r.name, "charts/pgbaton", "--values=e2e/kube/values.yaml", "--wait", "--timeout=" + patience.String()}
	for _, value := range r.values {
		args = append(args, "--set="+value)
	}
	r.run(args...)
	r.readWrite.Store(r.service("-rw"))
}

func (r *release) scale(replicas int) {
	r.t.Helper()
	r.replicas = replicas
	r.helm("upgrade", fmt.Sprint("replicas=", replicas))
}

// dial connects to PostgreSQL, with a verified certificate if TLS is on.
func (r *release) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := r.Dial(ctx, network, addr)
	if err != nil || r.tls == nil {
		return conn, err
	}
	return startTLS(ctx, conn, r.tls)
}

// query runs a statement in a new session, and returns its one value as text.
func (r *release) query(addr, statement string, args ...any) (value string, err error) {
	ctx, cancel := context.WithTimeout(r.t.Context(), queryTimeout)
	defer cancel()
	config, err := pgx.ParseConfig("postgres://postgres@" + addr + "/postgres?sslmode=disable&target_session_attrs=any")
	if err != nil {
		return "", err
	}
	config.Password, config.DialFunc = r.password, r.dial
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close(ctx) }()
	err = conn.QueryRow(ctx, "SELECT coalesce(("+statement+")::text, '')", args...).Scan(&value)
	return value, err
}

func (r *release) expect(addr, want, statement string, args ...any) error {
	got, err := r.query(addr, statement, args...)
	if err != nil {
		return err
	}
	return require(got == want, "at %s, %s gives %q, not %q", addr, statement, got, want)
}

// startWriting writes through the read-write Service until the test ends.
func (r *release) startWriting(ctx context.Context) {
	r.t.Helper()
	var err error
	r.writes, err = ledger.Start(ctx, ledger.Config{
		Servers: []ledger.Server{{Name: "service", Addr: r.readWrite.Load().(string)}},
		User:    "postgres", Password: r.password, Pause: 5 * time.Millisecond,
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return r.dial(ctx, network, r.readWrite.Load().(string))
		},
	})
	r.must(err)
}

// awaitWrite waits for a commit that is sent from now on.
func (r *release) awaitWrite() ledger.Ack {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	ack, err := r.writes.WaitAck(ctx, time.Now())
	r.must(err)
	return ack
}

// audit waits until every member shows every commit that has been acknowledged, and counts them.
func (r *release) audit(writes *ledger.Ledger) int {
	r.t.Helper()
	var ids []int64
	for _, ack := range writes.Acks() {
		if ack.Durable {
			ids = append(ids, ack.ID)
		}
	}
	const missing = "SELECT count(*) FROM (SELECT unnest($1::bigint[]) EXCEPT SELECT id FROM " + ledger.Table + ") missing"
	// A commit that the primary lacks is lost; a standby may only be late.
	r.must(r.expect(r.primary().postgres(), "0", missing, ids))
	for _, member := range r.pods("postgresql") {
		r.eventually(func() error { return r.expect(member.postgres(), "0", missing, ids) })
	}
	return len(ids)
}

// primary returns the member that the read-write Service leads to.
func (r *release) primary() (primary pod) {
	r.t.Helper()
	r.eventually(func() (err error) {
		primary, err = r.reachedBy(r.readWrite.Load().(string))
		return err
	})
	return primary
}

func (r *release) reachedBy(service string) (pod, error) {
	ip, err := r.query(service, "SELECT host(inet_server_addr())")
	if err != nil {
		return pod{}, err
	}
	members := r.pods("postgresql")
	i := slices.IndexFunc(members, func(p pod) bool { return p.Status.PodIP == ip })
	if i < 0 {
		return pod{}, fmt.Errorf("%s leads to %s, which is no member", service, ip)
	}
	return members[i], nil
}
