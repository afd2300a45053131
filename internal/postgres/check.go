package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// variants returns a configuration as it applies in each role that a member can have.
func variants(c *config.PostgreSQL) []*config.PostgreSQL {
	var all []*config.PostgreSQL
	for _, r := range allRoles {
		all = append(all, r.of(c))
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(all, func(c *config.PostgreSQL) bool {
		key := fingerprint(c)
		repeated := seen[key]
		seen[key] = true
		return repeated
	})
}

// fingerprint is the same for configurations that get the same verdict.
func fingerprint(c *config.PostgreSQL) string {
	return fmt.Sprintf("%q %q %q %q", userSettings(c), c.HBA, c.Ident, includedFile(c))
}

func (s *Server) allFaults(ctx context.Context, c *config.PostgreSQL) (faults []fault, err error) {
	for _, variant := range variants(c) {
		v, err := s.vet(ctx, variant)
		if err != nil {
			return nil, fmt.Errorf("cannot check the parameters: %w", err)
		}
		faults = append(faults, v.faults...)
	}
	return faults, nil
}

// CheckChange says what would be wrong with a configuration, beyond what is
// wrong with the present one. On a node with no data it can check only names.
func (s *Server) CheckChange(ctx context.Context, changed config.PostgreSQL) error {
	present := s.config.Load()
	if slices.EqualFunc(variants(present), variants(&changed), func(a, b *config.PostgreSQL) bool { return fingerprint(a) == fingerprint(b) }) {
		return nil
	}
	faults, err := s.allFaults(ctx, &changed)
	if err != nil || len(faults) == 0 {
		return err
	}
	known, err := s.allFaults(ctx, present)
	if err != nil {
		return err
	}
	var problems []string
	for _, f := range faults {
		if !slices.ContainsFunc(known, func(old fault) bool { return old.subject == f.subject && old.value == f.value }) {
			known, problems = append(known, f), append(problems, f.subject+": "+f.problem)
		}
	}
	if len(problems) == 0 {
		return nil
	}
	return errors.New(strings.Join(problems, "; "))
}

// CheckConfig says why PostgreSQL could not start with the present
// configuration, if it could not. A start leaves out the faults in pgbaton's
// own, so the cause is in ALTER SYSTEM, a file kept by hand, or the address.
func (s *Server) CheckConfig(ctx context.Context) error {
	wanted := s.configFor(*cmp.Or(s.setup.Load(), &pgstate.Setup{}))
	if err := s.checkAddress(wanted); err != nil {
		return err
	}
	v, err := s.vet(ctx, wanted)
	if err != nil {
		return err
	}
	c := v.applyTo(*wanted, true)
	t := trial{settings: userSettings(c), withAuto: true, forced: c.ClusterWide}
	path, elsewhere := listPath(c, "hba_file", hbaFile)
	if c.HBA == nil {
		t.hba = "local all all reject"
		if rules, err := os.ReadFile(path); err == nil {
			t.hba = string(rules)
		} else if elsewhere {
			return fmt.Errorf("%w; correct hba_file, or that file", err)
		}
	}
	o, err := s.try(ctx, c, t)
	if err != nil {
		return ctx.Err() // With no verdict, the restart is the operator's call.
	}
	if o.fatal != "" {
		return fmt.Errorf("%s; correct it with ALTER SYSTEM, or in %s", o.explain(), resolve(c.ConfigDir, includedFile(c)))
	}
	if faults := ruleFaults(o, strings.Split(t.hba, "\n")); c.HBA == nil && len(faults) > 0 {
		return fmt.Errorf("%s: %s; correct that file", path, faults[0].problem)
	}
	return nil
}

// checkAddress tries an address that the running server does not have yet.
func (s *Server) checkAddress(c *config.PostgreSQL) error {
	if r := s.run.Load(); r.alive() && r.info().port != strconv.Itoa(c.Port) {
		if err := portFree(c); err != nil {
			return err
		}
	}
	for _, host := range c.ListenAddresses {
		listener, err := net.Listen("tcp", net.JoinHostPort(strings.TrimPrefix(host, "*"), "0"))
		if err == nil {
			_ = listener.Close()
		}
		if !errors.Is(err, syscall.EADDRNOTAVAIL) {
			return nil // PostgreSQL needs only one.
		}
	}
	return fmt.Errorf("this host has no address %s: correct postgresql.listen", strings.Join(c.ListenAddresses, " or "))
}

func (s *Server) warnOf(v *verdict) {
	for _, f := range v.faults {
		s.WarnSparingly("PostgreSQL would not accept a setting", "setting", f.subject, "problem", f.problem, "outcome", cmp.Or(f.instead, "left out"))
	}
	if v.untried != nil && !errors.Is(v.untried, fs.ErrNotExist) {
		s.WarnSparingly("cannot check the values of the parameters", "error", v.untried.Error())
	}
}
