// Package postgres runs one PostgreSQL server: it creates, configures, starts,
// watches and stops it. It does not decide which role the server should have.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// ErrNotRunning means that there is no postmaster.
var ErrNotRunning = errors.New("PostgreSQL is not running")

// A Launcher starts the postmaster as its own child, and so learns how it ends.
type Launcher interface {
	Start(ctx context.Context, path string, args, env []string) (pid int, err error)
	ExitStatus(ctx context.Context, pid int) (syscall.WaitStatus, bool)
}

// Options are what a Server needs.
type Options struct {
	Dir      *datadir.Dir
	Launcher Launcher
	Config   config.PostgreSQL
	// OnExit is called the moment a postmaster, started or adopted, exits,
	// or during Stop has nothing else left to do.
	OnExit func()
	Log    hclog.Logger
}

// A Server is the PostgreSQL server of one data directory. Observe may be
// called at any time; the calls that change the server must not overlap.
type Server struct {
	dir      *datadir.Dir
	launcher Launcher
	onExit   func()
	log      hclog.Logger
	config   atomic.Pointer[config.PostgreSQL]

	// life ends with Close.
	life context.Context
	end  context.CancelFunc

	// tracking is held to change run, so that a sweep for orphans never
	// meets a postmaster that was just launched.
	tracking *semaphore.Weighted
	run      atomic.Pointer[run]
	stopped  stoppedState

	// changes counts what jobs did to the server, to recognise stale answers.
	changes atomic.Uint64
	probes  probes

	observer, admin, chores *Session

	// switchedRoute says that the agent was refused by
	// the configured one of TCP and the Unix socket, and let in by the other.
	switchedRoute atomic.Bool

	// setup is the one last started or configured, if any.
	setup atomic.Pointer[pgstate.Setup]
	// lists is held to change pg_hba.conf or pg_ident.conf.
	lists    sync.Mutex
	backedUp atomic.Bool

	// writes counts the calls of Start and Configure. Catching up holds writing.
	writing sync.Mutex
	writes  uint64

	verdicts verdicts
	roles    rolesCheck
	pending  pendingCache
	catalog  catalog
	warned   sync.Map
}

// New returns a Server. It starts nothing.
func New(o Options) *Server {
	s := &Server{dir: o.Dir, launcher: o.Launcher, onExit: o.OnExit, log: o.Log, tracking: semaphore.NewWeighted(1)}
	if s.log == nil {
		s.log = hclog.NewNullLogger()
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.observer, s.admin, s.chores = s.newSession(), s.newSession(), s.newSession()
	s.verdicts.roles = map[roleKey]roleVerdicts{}
	s.SetConfig(o.Config)
	// The first start or reload needs the list of parameters; a failure shows there.
	go func() { _, _ = s.catalog.knows(s.life, s.bin(), s.dir.Path(), "port") }()
	return s
}

// SetConfig sets the configuration for the next Start or Configure.
func (s *Server) SetConfig(c config.PostgreSQL) {
	s.config.Store(&c)
	s.verdicts.age()
}

func (s *Server) configFor(setup pgstate.Setup) *config.PostgreSQL {
	return forSetup(s.config.Load(), setup)
}

// forSetup returns a configuration as it applies to a Setup.
func forSetup(whole *config.PostgreSQL, setup pgstate.Setup) *config.PostgreSQL {
	c := whole.ForRole(setup.Role)
	if setup.Upstream.Remote {
		c.Recovery = c.Remote.Recovery
	}
	return &c
}

// Database is the one that the agent connects to.
func (s *Server) Database() string { return s.config.Load().Database }

// Dir returns the data directory.
func (s *Server) Dir() *datadir.Dir { return s.dir }

// Log returns the server's logger.
func (s *Server) Log() hclog.Logger { return s.log }

// Admin returns the session for the quick steps of a failover. It is opened
// ahead of need.
func (s *Server) Admin() *Session { return s.admin }

// Chores returns the session for periodic work that may be slow.
func (s *Server) Chores() *Session { return s.chores }

// Changed keeps Observe from returning anything that it asked before now.
func (s *Server) Changed() { s.changes.Add(1) }

// Close lets go of the server and leaves it running.
func (s *Server) Close() {
	s.end()
	s.observer.close()
	s.admin.close()
	s.chores.close()
}

func (s *Server) bin() pgbin.Dir { return pgbin.For(*s.config.Load()) }

// WarnSparingly logs a warning, unless the same one was logged within the hour.
func (s *Server) WarnSparingly(message string, args ...any) {
	key := message + fmt.Sprint(args...)
	if _, seen := s.warned.LoadOrStore(key, true); !seen {
		time.AfterFunc(time.Hour, func() { s.warned.Delete(key) })
		s.log.Warn(message, args...)
	}
}

// Poll calls done about once a millisecond until it says so or fails. A wait
// that has already been long polls less often.
func Poll(ctx context.Context, done func() (bool, error)) error {
	for began := time.Now(); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		pause := min(max(time.Since(began)/100, time.Millisecond), 20*time.Millisecond)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
