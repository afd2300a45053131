//go:build kubernetes

package kube_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgbaton/pgbaton/e2e/kube"
)

// installWithTLS has every later session verify the Service's name against the release's authority.
func installWithTLS(r *release) {
	r.helm("install", "tls.enabled=true")
	r.password = string(r.secret("")["superuser-password"])
	r.tls = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: r.object("-rw.") + kube.Namespace + ".svc"}
	r.must(require(r.tls.RootCAs.AppendCertsFromPEM(r.secret("-tls")["ca.crt"]), "the release has no authority"))
	r.must(r.expect(r.service("-rw"), "false", "SELECT pg_is_in_recovery()"))
}

func checkEncryption(r *release) {
	useServices(r)
	r.must(r.expect(r.service("-rw"), "2", "SELECT count(*) FROM pg_stat_replication JOIN pg_stat_ssl USING (pid) WHERE ssl"))

	rest, err := r.Dial(r.t.Context(), "tcp", r.primary().Status.PodIP+":8008")
	r.must(err)
	r.must(errors.Join(tls.Client(rest, r.tls).HandshakeContext(r.t.Context()), rest.Close()))

	plain := &release{Cluster: r.Cluster, t: r.t, password: r.password}
	_, err = plain.query(r.service("-rw"), "SELECT 1")
	r.must(require(err != nil && strings.Contains(err.Error(), "no encryption"), "a session without TLS gets: %v", err))
}

// startTLS does for a client that knows nothing of TLS what sslmode=verify-full would.
func startTLS(ctx context.Context, conn net.Conn, config *tls.Config) (net.Conn, error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request, err := new(pgproto3.SSLRequest).Encode(nil)
	if err == nil {
		_, err = conn.Write(request)
	}
	if err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1)) // after a refusal, the handshake fails
	}
	secure := tls.Client(conn, config)
	if err == nil {
		err = secure.HandshakeContext(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return secure, nil
}
