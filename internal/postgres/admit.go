package postgres

import (
	"errors"
	"os"
	"os/user"
	"strings"
	"syscall"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/lazy"
)

// ownRuleMark ends a line that lets the agent in. It stays until the list changes.
const ownRuleMark = " # pgbaton's own access\n"

var ownRule = lazy.Regexp(`(?m)^.*` + ownRuleMark)

// admitSelf puts a rule for the agent at the top of a generated pg_hba.conf that
// has locked it out. Over the socket that admits only the system user who owns
// the data anyway; with no socket, this host with the superuser's password.
func (s *Server) admitSelf(c *config.PostgreSQL, r *run, bySocket bool) error {
	s.lists.Lock()
	defer s.lists.Unlock()
	hbaPath, elsewhere := listPath(c, "hba_file", hbaFile)
	rules, err := os.ReadFile(hbaPath)
	if err != nil || elsewhere || !generated(string(rules)) {
		return errors.Join(err, errors.New("pg_hba.conf is kept by hand"))
	}
	self, err := user.Current()
	if err != nil {
		return err
	}
	who := doubleQuote(c.Database) + " " + doubleQuote(c.Superuser.Username)
	rule := "local " + who + " peer"
	added := false
	prepend := func(path, line string) error {
		old, err := os.ReadFile(path)
		if err != nil || !isWholeLine(line) || strings.Contains(string(old), line+ownRuleMark) {
			return err
		}
		added = true
		return replaceFile(path, line+ownRuleMark+ownRule().ReplaceAllString(string(old), ""))
	}
	if !bySocket {
		rule = "host " + who + " samehost scram-sha-256"
	} else if self.Username != c.Superuser.Username {
		rule += " map=pgbaton"
		identPath, _ := listPath(c, "ident_file", identFile)
		if err := prepend(identPath, "pgbaton "+doubleQuote(self.Username)+" "+doubleQuote(c.Superuser.Username)); err != nil {
			return err
		}
	}
	if err := prepend(hbaPath, rule); err != nil || !added {
		return err
	}
	s.WarnSparingly("PostgreSQL turned the agent away, so pg_hba.conf has been given a rule for it; "+
		"check postgresql.pg_hba and the superuser's password", "rule", rule)
	// The postmaster reloads before it accepts the next connection.
	return r.process.Signal(syscall.SIGHUP)
}
