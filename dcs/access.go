package dcs

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/credentials"

	"github.com/pgbaton/pgbaton/internal/config"
)

// A login is a user of etcd; with no username, none.
type login struct{ username, password string }

// access is what gets a client into etcd. It can change under open connections.
type access struct {
	tls atomic.Pointer[tls.Config]
	// login is the configured one, and accepted the last that etcd has taken.
	login, accepted atomic.Pointer[login]
}

func newAccess(etcd config.Etcd) *access {
	a := &access{}
	a.tls.Store(cmp.Or(etcd.TLS, &tls.Config{MinVersion: tls.VersionTLS12}))
	a.login.Store(&login{etcd.Username, etcd.Password})
	return a
}

// renewableTLS makes each handshake with the settings of that moment.
type renewableTLS struct {
	credentials.TransportCredentials
	access *access
}

func (r renewableTLS) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return credentials.NewTLS(r.access.tls.Load()).ClientHandshake(ctx, authority, conn)
}

func (r renewableTLS) Clone() credentials.TransportCredentials { return r }

// Reconfigure takes in a new user, password and TLS settings. It closes no
// connection, and the last login that worked serves until etcd takes the new one.
func (s *Store) Reconfigure(etcd config.Etcd) {
	if old := s.options.Etcd; !slices.Equal(etcd.Endpoints, old.Endpoints) || etcd.SRV != old.SRV ||
		etcd.SRVSuffix != old.SRVSuffix || etcd.UseProxies != old.UseProxies {
		s.options.Log.Warn("etcd's addresses change only when the agent restarts; send it SIGUSR2 and start it again, which leaves PostgreSQL running")
	}
	next := &login{etcd.Username, etcd.Password}
	loginChanged := *next != *s.access.login.Load()
	if loginChanged {
		s.access.login.Store(next)
	}
	if etcd.TLS != nil {
		s.access.tls.Store(etcd.TLS)
	}
	if loginChanged || etcd.TLS != nil {
		go func() {
			if err := s.tryAfresh(etcd); err != nil && s.open.Err() == nil {
				s.options.Log.Warn("a new connection with the reloaded etcd3 settings fails; "+
					"open connections and the last accepted password stay in use", "error", err)
			}
		}()
	}
}

// tryAfresh shows a mistake now, which would otherwise wait for etcd's next restart.
func (s *Store) tryAfresh(etcd config.Etcd) error {
	options := s.options
	options.Etcd, options.Log = etcd, nil
	trial, err := Open(options)
	if err != nil {
		return err
	}
	defer trial.Close()
	ctx, cancel := context.WithTimeout(s.open, attemptTimeout)
	defer cancel()
	_, err = hedge(ctx, trial, patient, trial.reading(&pb.TxnRequest{}))
	return err
}
