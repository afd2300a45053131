package postgres

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/lazy"
)

// listPath returns where pg_hba.conf or pg_ident.conf is, and whether a parameter has moved it.
func listPath(c *config.PostgreSQL, parameter, name string) (path string, elsewhere bool) {
	usual := filepath.Join(c.ConfigDir, name)
	if c.Parameters[parameter] == "" {
		return usual, false
	}
	path = filepath.Clean(resolve(c.ConfigDir, c.Parameters[parameter]))
	return path, path != usual
}

// writeLists writes pg_hba.conf and pg_ident.conf, if their content is configured.
func (s *Server) writeLists(c *config.PostgreSQL) error {
	s.lists.Lock()
	defer s.lists.Unlock()
	write := func(parameter, name string, lines []string) error {
		path, elsewhere := listPath(c, parameter, name)
		if lines == nil || elsewhere {
			return nil
		}
		old, _ := os.ReadFile(path) // Whatever cannot be read is replaced.
		if name == hbaFile && generated(string(old)) {
			lines = s.keepReplication(lines, string(old), c.Replication.Username)
		}
		content, err := joinLines(name, lines)
		if err != nil || ownRule().ReplaceAllString(string(old), "") == header+content {
			return err
		}
		return replaceFile(path, header+content)
	}
	return errors.Join(write("hba_file", hbaFile, c.HBA), write("ident_file", identFile, c.Ident))
}

func joinLines(file string, lines []string) (string, error) {
	var content strings.Builder
	for i, line := range lines {
		if !isWholeLine(line) {
			return "", fmt.Errorf("entry %d for %s is not one whole line: give each line as an entry of its own", i+1, file)
		}
		content.WriteString(strings.TrimRight(line, "\r\n") + "\n")
	}
	return content.String(), nil
}

func isWholeLine(line string) bool {
	line = strings.TrimRight(line, "\r\n")
	return !strings.ContainsAny(line, "\r\n\x00") && !strings.HasSuffix(line, `\`)
}

func doubleQuote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func unquote(word string) string {
	if len(word) < 2 || word[0] != '"' || word[len(word)-1] != '"' {
		return word
	}
	return strings.ReplaceAll(word[1:len(word)-1], `""`, `"`)
}

var ruleField = lazy.Regexp(`#.*|(?:"[^"]*"?|,\s*|[^\s",#])+`)

// ruleFields splits a line of pg_hba.conf or pg_ident.conf.
func ruleFields(line string) []string {
	return slices.DeleteFunc(ruleField().FindAllString(line, -1), func(field string) bool { return field[0] == '#' })
}

// replicationRule says whether a line surely, or possibly, decides on role's replication from another host.
func replicationRule(line, role string) (surely, possibly bool) {
	fields := ruleFields(line)
	if len(fields) < 5 || !strings.HasPrefix(fields[0], "host") {
		return false, len(fields) > 0 && strings.HasPrefix(fields[0], "include")
	}
	has := func(field string, matches func(string) bool) bool {
		return slices.ContainsFunc(listElement().FindAllString(field, -1), matches)
	}
	database := has(fields[1], func(name string) bool { return name == "replication" })
	named := has(fields[2], func(name string) bool { return name == "all" || unquote(name) == role })
	return database && named, (database || strings.Contains(fields[1], "@")) && (named || strings.ContainsAny(fields[2], "+/@"))
}

// keepReplication adds the old file's rules for the replication role to a list
// that has forgotten that role. It admits nobody who was not admitted before.
func (s *Server) keepReplication(lines []string, old, role string) []string {
	if slices.ContainsFunc(lines, func(line string) bool { _, possibly := replicationRule(line, role); return possibly }) {
		return lines
	}
	var kept []string
	for line := range strings.Lines(old) {
		switch surely, possibly := replicationRule(line, role); {
		case surely:
			fields := ruleFields(line)
			fields[1], fields[2] = "replication", doubleQuote(role)
			kept = append(kept, strings.Join(fields, " ")+" # kept from earlier rules")
		case possibly:
			// It may have refused what a later line admits.
			return slices.Concat(lines, kept)
		}
	}
	if len(kept) > 0 {
		s.WarnSparingly("pg_hba has no rule for replication, so the earlier ones are kept; to end it, add a rule that rejects it", "role", role)
	}
	return slices.Concat(lines, kept)
}

func (v *vetting) vetIdent() {
	var kept []string
	for i, line := range v.ident {
		fields := ruleFields(line)
		if isWholeLine(line) && (len(fields) == 0 || len(fields) >= 3 || len(fields) == 2 && strings.HasPrefix(fields[0], "include")) {
			kept = append(kept, line)
			continue
		}
		v.faults = append(v.faults, fault{
			subject: "pg_ident", value: line,
			problem: fmt.Sprintf("line %d needs a map's name, a system user and a database role", i+1),
		})
	}
	if len(kept) < len(v.ident) {
		v.ident = append([]string{}, kept...)
	}
}

var ruleComplaint = lazy.Regexp(`^(.*?) CONTEXT: line (\d+) of configuration file "([^"]*)"`)

// ruleFaults returns what a trial found wrong with the lines of its pg_hba.conf.
func ruleFaults(o outcome, lines []string) (faults []fault) {
	add := func(value, problem string) {
		faults = append(faults, fault{subject: "pg_hba", value: value, problem: problem})
	}
	for _, message := range o.messages {
		match := ruleComplaint().FindStringSubmatch(message)
		switch {
		case strings.Contains(message, "record cannot match because"): // Only a warning.
		case match != nil && match[3] == hbaFile:
			if number, _ := strconv.Atoi(match[2]); number >= 1 && number <= len(lines) {
				add(lines[number-1], fmt.Sprintf("line %d: %s", number, match[1]))
			}
		case match != nil, strings.Contains(message, "authentication file"):
			add(message, message)
		}
	}
	if !slices.ContainsFunc(lines, func(line string) bool { return len(ruleFields(line)) > 0 }) {
		add("", "it has no rule")
	}
	return faults
}

// vetHBA never leaves out a single line, because a later one might then admit
// whom that line was to stop. Like PostgreSQL, it keeps the rules that it has.
// If those are broken too, it uses the lines before the first fault.
func (v *vetting) vetHBA(ctx context.Context, o outcome) error {
	if v.hba == nil {
		return nil
	}
	faults := ruleFaults(o, v.hba)
	for i, line := range v.hba {
		if !isWholeLine(line) {
			faults = append(faults, fault{subject: "pg_hba", value: line, problem: fmt.Sprintf("entry %d is not one whole line", i+1)})
		}
	}
	if len(faults) == 0 {
		return nil
	}
	sound := len(v.hba)
	for _, f := range faults {
		sound = min(sound, max(0, slices.Index(v.hba, f.value)))
	}
	shortened := append(slices.Clone(v.hba[:sound]), "local all all reject")
	present, _ := os.ReadFile(filepath.Join(v.config.ConfigDir, hbaFile)) // What cannot be read has no rule.
	v.hba = strings.Split(string(present), "\n")
	o, err := v.try(ctx, func(map[string]string) {})
	instead := "pg_hba.conf stays as it is"
	if err == nil && len(ruleFaults(o, v.hba)) > 0 {
		v.hba, instead = shortened, "only the lines before it are used"
	} else {
		v.hba = nil
	}
	for _, f := range faults {
		f.instead = instead
		v.faults = append(v.faults, f)
	}
	return err
}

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
