// Package dcs keeps the cluster's state in etcd, as typed values: it watches
// the keys, holds the member's lease and carries out compare-and-swap writes.
//
// It knows nothing of PostgreSQL and decides nothing. No call waits on one
// dead etcd member: each is repeated on the others until one answers.
package dcs

import (
	"cmp"
	"context"
	"errors"
	"net"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/config"
)

// The keys, relative to the cluster's prefix. The last three are not Patroni's.
const (
	keyInitialize = "initialize"
	keyConfig     = "config"
	keyLeader     = "leader"
	keySync       = "sync"
	keyStatus     = "status"
	keyHistory    = "history"
	keyFailover   = "failover"
	keyFailsafe   = "failsafe"
	keyMembers    = "members/"
	keyRecord     = "pgbaton/record"
	keySecret     = "pgbaton/secret"
	keyTakeovers  = "pgbaton/takeovers"
)

// Errors that callers can act on.
var (
	ErrLeaseGone   = errors.New("this member has no live lease in etcd")
	ErrNotLeader   = errors.New("the leader key does not name this member")
	ErrChanged     = errors.New("someone else has changed the key meanwhile; try again")
	ErrNewerFormat = errors.New("the cluster's record was written by a newer pgbaton; upgrade this member")
)

// Options say which cluster to open, and as which member.
type Options struct {
	Etcd                   config.Etcd
	Namespace, Scope, Name string
	Log                    hclog.Logger
	// Resolver looks up SRV records; nil for the system's.
	Resolver *net.Resolver
}

// A Store is one cluster's keys in etcd. It is safe for concurrent use.
type Store struct {
	options Options
	prefix  string

	access *access
	// open ends with Close.
	open  context.Context
	close context.CancelFunc

	endpointsMu sync.Mutex
	endpoints   []*endpoint // the last to answer comes first
	urls        [sources][]string
	// endpointAdded wakes Watch.
	endpointAdded chan struct{}
	// srvFailure is why the last look-up of SRV records gave nothing.
	srvFailure atomic.Pointer[error]

	// mu orders snapshots. It is held while one is delivered.
	mu        sync.Mutex
	deliver   func(*Snapshot)
	delivered *Snapshot
	// latest is written under mu, but can be read without waiting for a delivery.
	latest atomic.Pointer[state]
	seed   atomic.Pointer[config.Dynamic]

	lease atomic.Int64
	// checkLease wakes KeepLease early.
	checkLease chan struct{}
	// unsettled has the keys whose last update may still land.
	unsettled sync.Map
}

// Open prepares connections to etcd, without waiting for them.
func Open(options Options) (*Store, error) {
	if len(options.Etcd.Endpoints) == 0 && options.Etcd.SRV == "" {
		return nil, errors.New("no etcd address is configured; set etcd3.hosts")
	}
	if options.Scope == "" {
		return nil, errors.New("no cluster name is configured; set scope")
	}
	if options.Log == nil {
		options.Log = hclog.NewNullLogger()
	}
	s := &Store{
		options:       options,
		prefix:        path.Join("/", cmp.Or(options.Namespace, config.DefaultNamespace), options.Scope) + "/",
		checkLease:    make(chan struct{}, 1),
		access:        newAccess(options.Etcd),
		endpointAdded: make(chan struct{}, 1),
	}
	s.open, s.close = context.WithCancel(context.Background())
	s.latest.Store(&state{})
	s.SeedConfig(nil)
	if err := s.setEndpoints(configured, options.Etcd.Endpoints); err != nil {
		s.Close()
		return nil, err
	}
	if options.Etcd.SRV != "" {
		go s.followSRV()
	}
	return s, nil
}

// Prefix is the path of the cluster's keys.
func (s *Store) Prefix() string { return s.prefix }

// Close drops the connections. It leaves the lease to run out.
func (s *Store) Close() {
	s.endpointsMu.Lock()
	defer s.endpointsMu.Unlock()
	s.close()
	for _, e := range s.endpoints {
		e.close()
	}
}

// SeedConfig gives the dynamic configuration that applies until a readable
// /config is seen, and that a Lead write stores if there is none. Call it
// before Watch.
func (s *Store) SeedConfig(json []byte) {
	seed, err := config.ParseDynamic(json)
	if err != nil {
		s.options.Log.Error("the initial dynamic configuration is unusable", "error", err)
		return
	}
	s.seed.Store(seed)
}

func (s *Store) listEndpoints() []*endpoint {
	s.endpointsMu.Lock()
	defer s.endpointsMu.Unlock()
	return slices.Clone(s.endpoints)
}

func (s *Store) prefer(e *endpoint) {
	s.endpointsMu.Lock()
	defer s.endpointsMu.Unlock()
	if i := slices.Index(s.endpoints, e); i > 0 {
		copy(s.endpoints[1:], s.endpoints[:i])
		s.endpoints[0] = e
	}
}
