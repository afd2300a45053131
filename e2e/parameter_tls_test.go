package e2e

import (
	"encoding/pem"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/testcert"

	"github.com/youmark/pkcs8"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

func TestCertificatesServeEveryRole(t *testing.T) {
	const passphrase = "key-8w2n it's"
	s := stage(t, lab.Options{Nodes: 2, SmallSegments: true})
	authority := testcert.NewAuthority()
	server := authority.IssueTo("server", lab.Names(s.Nodes...)...)
	trust := s.shareSecret("ca.crt", authority.PEM)
	settings := lab.Settings{
		"postgresql.parameters.ssl": "on", "postgresql.parameters.ssl_ca_file": trust,
		"postgresql.parameters.ssl_cert_file": s.shareSecret("server.crt", server.PEM),
		"postgresql.parameters.ssl_key_file":  s.shareSecret("server.key", server.KeyPEM),
		"postgresql.pg_hba": []string{
			"hostssl all postgres 127.0.0.1/32 cert", "hostssl replication replicator all cert", "hostssl all rewinder all cert",
			"host all postgres " + s.Clients.IP + "/32 scram-sha-256",
		},
	}
	mode := "verify-full"
	if strings.Contains(s.run(s.Nodes[0], filepath.Join(s.BinDir, "postgres"), "--version"), ") 14") {
		mode = "verify-ca" // Its libpq does not look at a certificate's IP addresses.
	}
	for role, name := range map[string]string{"superuser": lab.Superuser, "replication": lab.Replicator, "rewind": "rewinder"} {
		own := authority.IssueTo(name)
		locked, err := pkcs8.MarshalPrivateKey(own.PrivateKey, []byte(passphrase), nil)
		s.must(err)
		for option, value := range map[string]string{
			"username": name, "sslmode": mode, "sslrootcert": trust, "sslpassword": passphrase,
			"sslcert": s.shareSecret(name+".crt", own.PEM),
			"sslkey":  s.shareSecret(name+".key", pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: locked})),
		} {
			settings["postgresql.authentication."+role+"."+option] = value
		}
	}
	settings["postgresql.authentication.superuser.sslmode"] = "verify-ca" // The server's certificate does not name localhost.
	for _, node := range s.Nodes {
		s.configure(node, settings)
	}

	primary := s.launch()
	const clients = `SELECT string_agg(DISTINCT coalesce(client_dn, 'none'), ' ') FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
		WHERE application_name = 'pgbaton' OR backend_type = 'walsender'`
	s.becomes(primary, clients, "/CN=postgres /CN=replicator")
	began := time.Now()
	s.must(primary.CrashDiverged(s.ctx))
	successor := s.Others(primary)[0]
	s.eventually(func() error { return successor.Check(s.ctx, "/primary") })
	s.must(primary.Mend(s.ctx))
	s.end()
	s.noCloneSince(began)
	s.same("the diverged tables", s.sql(primary, lab.DivergedTables), "0")
	s.becomes(successor, clients, "/CN=postgres /CN=replicator")
	s.neverLogged("key-8w2n")
	s.neverLogged("turned the agent away")
}

// shareSecret writes a file that every host sees, and that only PostgreSQL's user may read.
func (s *story) shareSecret(name string, content []byte) (path string) {
	path = filepath.Join(s.Shared, name)
	s.run(s.Nodes[0], "sh", "-c", `umask 077; printf %s "$1" >"$0"`, path, string(content))
	return path
}
