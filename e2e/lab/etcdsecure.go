package lab

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/testcert"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/dnstest"
)

// EtcdDomain has the names of etcd's members, for a test that gives hosts a resolver.
const EtcdDomain = "etcd.test"

// Names returns what a certificate must hold to serve as any of the hosts.
func Names(hosts ...*Host) (names []string) {
	for _, h := range hosts {
		names = append(names, h.IP, h.Name+"."+EtcdDomain)
	}
	return names
}

// etcdIdentity is the file with etcd's certificate and key, and etcdTrust that
// with its authority. While they are absent, etcd has no TLS.
func (l *Lab) etcdIdentity() string { return filepath.Join(l.Shared, "etcd-identity.pem") }
func (l *Lab) etcdTrust() string    { return filepath.Join(l.Shared, "etcd-trust.pem") }

func (l *Lab) etcdHasTLS() bool {
	_, err := os.Stat(l.etcdTrust())
	return !errors.Is(err, fs.ErrNotExist)
}

func (h *Host) etcdClientURL() string {
	if h.lab.etcdHasTLS() {
		return "https://" + h.etcdAddress()
	}
	return "http://" + h.etcdAddress()
}

func (l *Lab) etcdSecurityFlags() []string {
	if !l.etcdHasTLS() {
		return nil
	}
	return []string{"--cert-file", l.etcdIdentity(), "--key-file", l.etcdIdentity(), "--trusted-ca-file", l.etcdTrust(),
		"--client-cert-auth", "--peer-cert-file", l.etcdIdentity(), "--peer-key-file", l.etcdIdentity(), "--peer-trusted-ca-file", l.etcdTrust(),
		"--auth-token-ttl", "1", "--bcrypt-cost", "4"}
}

// etcdRootTLS uses etcd's own certificate, whose name makes the lab etcd's root user.
func (l *Lab) etcdRootTLS() (*tls.Config, error) {
	if !l.etcdHasTLS() {
		return nil, nil
	}
	pair, pairErr := tls.LoadX509KeyPair(l.etcdIdentity(), l.etcdIdentity())
	trust, err := os.ReadFile(l.etcdTrust())
	settings := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool()}
	settings.RootCAs.AppendCertsFromPEM(trust)
	return settings, errors.Join(pairErr, err)
}

// SecureEtcd restarts etcd with a certificate from an authority, trusting only
// clients that have one too. Its tokens then expire after a second unused.
func (l *Lab) SecureEtcd(ctx context.Context, authority *testcert.Certificate) error {
	l.StopEtcd()
	err := l.certifyEtcd(authority)
	if err == nil {
		err = l.StartEtcd()
	}
	if err == nil {
		_, err = l.EtcdLeader(ctx)
	}
	return err
}

func (l *Lab) certifyEtcd(authority *testcert.Certificate) error {
	own := authority.IssueTo("root", Names(l.etcdHosts()...)...)
	return errors.Join(os.WriteFile(l.etcdIdentity(), slices.Concat(own.PEM, own.KeyPEM), 0o600), os.WriteFile(l.etcdTrust(), authority.PEM, 0o600))
}

// RequireEtcdUser turns a secured etcd's authentication on, with a user who may touch only the cluster's keys.
func (l *Lab) RequireEtcdUser(ctx context.Context, user, password string) error {
	return l.tellEtcd(ctx, func(ctx context.Context, c *clientv3.Client) error {
		// These fail on a second try; if they did on the first, so does what follows.
		_, _ = c.UserAdd(ctx, "root", rand.Text())
		_, _ = c.UserAdd(ctx, user, password)
		_, _ = c.RoleAdd(ctx, user)
		_, rootErr := c.UserGrantRole(ctx, "root", "root")
		_, keysErr := c.RoleGrantPermission(ctx, user, keyPrefix, clientv3.GetPrefixRangeEnd(keyPrefix), clientv3.PermissionType(clientv3.PermReadWrite))
		_, roleErr := c.UserGrantRole(ctx, user, user)
		if err := errors.Join(rootErr, keysErr, roleErr); err != nil {
			return err
		}
		_, err := c.AuthEnable(ctx)
		return err
	})
}

// SetEtcdPassword changes a user's password, which voids the user's tokens.
func (l *Lab) SetEtcdPassword(ctx context.Context, user, password string) error {
	l.Clients.note("changing the password of %s in etcd", user)
	return l.tellEtcd(ctx, func(ctx context.Context, c *clientv3.Client) error {
		_, err := c.UserChangePassword(ctx, user, password)
		return err
	})
}

// LeaseLeft returns the whole seconds that a lease has left; negative if it is gone.
func (l *Lab) LeaseLeft(ctx context.Context, lease int64) (left time.Duration, err error) {
	err = l.tellEtcd(ctx, func(ctx context.Context, c *clientv3.Client) error {
		answer, err := c.TimeToLive(ctx, clientv3.LeaseID(lease))
		if err == nil {
			left = time.Duration(answer.TTL) * time.Second
		}
		return err
	})
	return left, err
}

// PublishEtcd gives every host a resolver that finds etcd's members only through
// the SRV records of a service in EtcdDomain. The caller closes the name server.
func (l *Lab) PublishEtcd(ctx context.Context, service string) (io.Closer, error) {
	var conn net.PacketConn
	err := l.Clients.enter("net", unix.CLONE_NEWNET, func() (err error) {
		conn, err = net.ListenPacket("udp", net.JoinHostPort(clientAddress, "53"))
		return err
	})
	if err != nil {
		return nil, err
	}
	addresses, records := map[string]string{}, []net.SRV{}
	for _, member := range l.etcdHosts() {
		name := member.Name + "." + EtcdDomain
		addresses[name], records = member.IP, append(records, net.SRV{Target: name, Port: 2379})
	}
	dnstest.Serve(conn).Set("_"+service+"._tcp."+EtcdDomain, records...)
	for _, h := range append(slices.Clone(l.Nodes), l.Clients) {
		for name, text := range map[string]string{"hosts": "", "resolv.conf": "nameserver " + clientAddress + "\n"} {
			own := filepath.Join(l.Home, name)
			err = errors.Join(err, os.WriteFile(h.Path(own), []byte(text), 0o644))
			_, mountErr := h.RunAsRoot(ctx, "mount", "--bind", own, filepath.Join("/etc", name))
			err = errors.Join(err, mountErr)
		}
		err = errors.Join(err, h.SetNames(addresses))
	}
	return conn, err
}
