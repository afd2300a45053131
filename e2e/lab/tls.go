package lab

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/pgbaton/pgbaton/internal/testcert"
)

// identity is the file with a host's own certificate and key, and authority that with their issuer.
func (l *Lab) identity() string  { return filepath.Join(l.Home, "identity.pem") }
func (l *Lab) authority() string { return filepath.Join(l.Home, "authority.pem") }

// issueCertificates serves Options.TLS.
func (l *Lab) issueCertificates() (err error) {
	if !l.options.TLS {
		return nil
	}
	authority := testcert.NewAuthority()
	for _, h := range append(slices.Clone(l.Nodes), l.Clients) {
		own := authority.IssueTo(h.Name, Names(h)...)
		err := errors.Join(os.WriteFile(h.Path(l.authority()), authority.PEM, 0o644),
			os.WriteFile(h.Path(l.identity()), slices.Concat(own.PEM, own.KeyPEM), 0o600),
			os.Chown(h.Path(l.identity()), int(l.user.Uid), int(l.user.Gid)))
		if err != nil {
			return err
		}
	}
	if err := l.certifyEtcd(authority); err != nil {
		return err
	}
	l.trust, err = l.etcdRootTLS()
	return err
}

func (l *Lab) tlsSettings() Settings {
	if !l.options.TLS {
		return nil
	}
	settings := Settings{
		"etcd3.protocol": "https", "etcd3.cacert": l.authority(), "etcd3.cert": l.identity(), "etcd3.key": l.identity(),
		"restapi.cafile": l.authority(), "restapi.certfile": l.identity(), "restapi.keyfile": l.identity(),
		"postgresql.parameters.ssl": "on", "postgresql.parameters.ssl_cert_file": l.identity(), "postgresql.parameters.ssl_key_file": l.identity(),
		"postgresql.pg_hba": HBA("hostssl"),
	}
	for _, role := range []string{"superuser", "replication"} {
		settings["postgresql.authentication."+role+".sslmode"] = "verify-ca"
		settings["postgresql.authentication."+role+".sslrootcert"] = l.authority()
	}
	return settings
}

func (l *Lab) scheme() string {
	if l.options.TLS {
		return "https://"
	}
	return "http://"
}
