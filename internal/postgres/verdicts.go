package postgres

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// A roleKey is as much of a Setup as picks the user's configuration.
type roleKey struct {
	role   cluster.Role
	remote bool
}

var allRoles = []roleKey{
	{role: cluster.RolePrimary}, {role: cluster.RoleReplica},
	{role: cluster.RoleStandbyLeader}, {role: cluster.RoleStandbyLeader, remote: true},
}

func (r roleKey) of(whole *config.PostgreSQL) *config.PostgreSQL {
	return forSetup(whole, pgstate.Setup{Role: r.role, Upstream: pgstate.Upstream{Remote: r.remote}})
}

// verdicts are kept for every role, each until the next is ready, so that a failover waits for none.
type verdicts struct {
	mu    sync.Mutex
	roles map[roleKey]roleVerdicts
}

// roleVerdicts are the latest vetting for a role, and the last that succeeded, if any.
type roleVerdicts struct{ latest, usable *verdictEntry }

type verdictEntry struct {
	fingerprint string
	// stale asks for a new look. It is guarded by verdicts.mu.
	stale   bool
	done    chan struct{}
	verdict *verdict
	err     error
}

func (e *verdictEntry) finished() bool {
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}

func (v *verdicts) forget() {
	v.mu.Lock()
	defer v.mu.Unlock()
	clear(v.roles)
}

// age has each verdict renewed in the background, since the host may have changed.
func (v *verdicts) age() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, r := range v.roles {
		r.latest.stale = true
	}
}

// mayBeCured says that a change to the host could alter what a start goes without.
func (v *verdict) mayBeCured() bool {
	return errors.Is(v.untried, fs.ErrNotExist) || slices.ContainsFunc(v.faults, func(f fault) bool { return !f.inText })
}

// usableConfig returns the configuration for a Setup, less its faults.
func (s *Server) usableConfig(ctx context.Context, setup pgstate.Setup, starting bool) (*config.PostgreSQL, error) {
	c, _, err := s.configForNow(ctx, setup, starting)
	return c, err
}

// configForNow is usableConfig. If it went by an earlier verdict, it also returns the vetting under way.
func (s *Server) configForNow(ctx context.Context, setup pgstate.Setup, starting bool) (*config.PostgreSQL, *verdictEntry, error) {
	whole := s.config.Load()
	c := forSetup(whole, setup)
	if err := s.ensureFiles(c); err != nil {
		return nil, nil, err
	}
	// A drain may have to restart the server.
	draining := setup.Role == cluster.RoleReplica && setup.Upstream.Name == ""
	lookAgain := starting && !draining
	r := s.verdictsFor(whole, roleKey{setup.Role, setup.Upstream.Remote}, lookAgain)
	if old := r.usable; old != nil && !r.latest.finished() {
		unchanged := old.fingerprint == r.latest.fingerprint
		// An earlier verdict must not leave commits without the user's standby list.
		losesList := setup.StandbyList == "" && c.Parameters[listParameter] != "" && old.verdict.settings[listParameter] == ""
		if unchanged && (!lookAgain || !old.verdict.mayBeCured()) || !starting && s.holdsUpCommits(setup) && !losesList {
			return old.verdict.applyTo(*c, starting), r.latest, nil
		}
	}
	select {
	case <-r.latest.done:
	case <-ctx.Done():
		return nil, nil, fmt.Errorf("check the parameters: %w", ctx.Err())
	}
	if r.latest.err != nil {
		return nil, nil, r.latest.err
	}
	return r.latest.verdict.applyTo(*c, starting), nil, nil
}

// holdsUpCommits says that a Setup is a step of a failover, or a change of voters.
func (s *Server) holdsUpCommits(setup pgstate.Setup) bool {
	last := s.setup.Load()
	if last == nil || setup.Upstream.Name != "" {
		return last != nil && setup.Awaited
	}
	return setup.Closed || last.Closed || last.Upstream.Name != "" || setup.StandbyList != last.StandbyList ||
		setup.Role != last.Role && last.Role != "" || setup.StandbyList == cluster.Placeholder
}

// verdictsFor begins the vettings that are due, for every role, and returns one role's.
func (s *Server) verdictsFor(whole *config.PostgreSQL, wanted roleKey, lookAgain bool) roleVerdicts {
	s.verdicts.mu.Lock()
	defer s.verdicts.mu.Unlock()
	roles := s.verdicts.roles
	if e := roles[wanted].latest; e != nil && e.finished() && (e.err != nil || lookAgain && e.verdict.mayBeCured()) {
		e.stale = true
	}
	for _, role := range append(slices.Clone(allRoles), wanted) {
		c, r := role.of(whole), roles[role]
		if r.latest != nil && r.latest.finished() && r.latest.err == nil {
			r.usable = r.latest
		}
		key := fingerprint(c)
		r.latest = nil
		for _, other := range roles {
			if e := other.latest; e.fingerprint == key && (!e.stale || !e.finished()) {
				r.latest = e
			}
		}
		if r.latest == nil {
			r.latest = s.beginVetting(c, key, r.usable)
		}
		roles[role] = r
	}
	return roles[wanted]
}

func (s *Server) beginVetting(c *config.PostgreSQL, key string, earlier *verdictEntry) *verdictEntry {
	entry := &verdictEntry{fingerprint: key, done: make(chan struct{})}
	own := *c
	own.Parameters, own.ClusterWide, own.Recovery = maps.Clone(c.Parameters), maps.Clone(c.ClusterWide), maps.Clone(c.Recovery)
	go func() {
		defer close(entry.done)
		if entry.verdict, entry.err = s.vet(s.life, &own); entry.err == nil {
			keepStandbyList(entry.verdict, &own, earlier)
			s.warnOf(entry.verdict)
		}
	}()
	return entry
}

// keepStandbyList keeps a misspelt list from making commits asynchronous.
func keepStandbyList(v *verdict, c *config.PostgreSQL, earlier *verdictEntry) {
	i := slices.IndexFunc(v.faults, func(f fault) bool { return f.subject == listParameter })
	if i < 0 {
		return
	}
	var previous string
	content, _ := os.ReadFile(mainPath(c)) // What cannot be read has no list.
	if _, rest, found := strings.Cut(string(content), "\n"+usersListParameter+" = '"); found {
		written, _, _ := strings.Cut(rest, "'\n")
		previous = valueUnescaper.Replace(written)
	}
	if earlier != nil && earlier.verdict.settings[listParameter] != "" {
		previous = earlier.verdict.settings[listParameter]
	}
	if previous != "" {
		v.settings[listParameter], v.faults[i].instead = previous, "keeping "+previous
	}
}

// supersede ends any catching up, and returns the number of the write that the caller is about to make.
func (s *Server) supersede() uint64 {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.writes++
	return s.writes
}

// catchUp applies a verdict that a Start or Configure did not wait for,
// unless another has begun since, or the server has stopped.
func (s *Server) catchUp(write uint64, setup pgstate.Setup, used *config.PostgreSQL, awaited *verdictEntry) {
	<-awaited.done
	err := awaited.err
	if err == nil {
		err = s.applyLate(write, setup, used, awaited.verdict)
	}
	if err != nil && s.life.Err() == nil {
		s.log.Warn("cannot apply the new configuration; reload to try again", "error", err)
	}
}

func (s *Server) applyLate(write uint64, setup pgstate.Setup, used *config.PostgreSQL, v *verdict) error {
	c := v.applyTo(*s.configFor(setup), false)
	s.writing.Lock()
	if s.writes != write || !s.run.Load().alive() || s.life.Err() != nil || fingerprint(c) == fingerprint(used) {
		s.writing.Unlock()
		return nil
	}
	_, err := s.writeFiles(c, setup)
	s.writing.Unlock()
	if err != nil {
		return err
	}
	return errors.Join(s.SyncSetup(), s.Reload(s.life))
}
