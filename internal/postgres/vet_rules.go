package postgres

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pgbaton/pgbaton/internal/lazy"
)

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
