package postgres

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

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
