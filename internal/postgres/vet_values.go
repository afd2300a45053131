package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pgbaton/pgbaton/internal/lazy"
)

func (v *vetting) try(ctx context.Context, change func(settings map[string]string)) (outcome, error) {
	settings := maps.Clone(v.settings)
	if v.withoutTLS {
		settings["ssl"] = "off"
	}
	change(settings)
	t := trial{settings: settings, hba: strings.Join(v.hba, "\n"), withAuto: v.withAuto}
	if v.withAuto {
		t.forced = maps.Clone(settings)
		maps.DeleteFunc(t.forced, func(name, _ string) bool { _, wide := v.config.ClusterWide[name]; return !wide })
	}
	return v.server.try(ctx, v.config, t)
}

// autoCures says whether a failure goes away with what ALTER SYSTEM has set,
// which later trials then include. They go without it if it is itself at fault.
func (v *vetting) autoCures(ctx context.Context, failed outcome) bool {
	if v.withAuto {
		return false
	}
	v.withAuto = true
	o, err := v.try(ctx, func(map[string]string) {})
	if err == nil && o.fatal != "" && o.fatal != failed.fatal {
		o, err = v.try(ctx, func(settings map[string]string) { clear(settings) })
	}
	v.withAuto = err != nil || o.fatal == "" // A failure that cannot be confirmed costs no setting.
	return v.withAuto
}

// vetValues takes out what PostgreSQL objects to, until it would start.
func (v *vetting) vetValues(ctx context.Context) error {
	v.vetLibraries(ctx, "session_preload_libraries", "")
	v.vetLibraries(ctx, "local_preload_libraries", "$libdir/plugins/")
	for {
		o, err := v.try(ctx, func(map[string]string) {})
		switch {
		case err != nil:
			return err
		case v.mendNamed(o):
		case o.fatal == "":
			return v.vetHBA(ctx, o)
		case v.autoCures(ctx, o):
		case libraryFailure().MatchString(o.fatal) && v.vetLibraries(ctx, "shared_preload_libraries", ""):
		default:
			if err := v.findCulprit(ctx, o); err != nil {
				return err
			}
		}
	}
}

const libraryMessages = `^(could not access file|could not load library|incompatible library)`

var (
	aboutParameter = lazy.Regexp(`^(?:invalid value for parameter|invalid configuration parameter name|` +
		`unrecognized configuration parameter|parameter|.*? is outside the valid range for parameter) "([^"]+)"`)
	outOfRange     = lazy.Regexp(`^(\S+) .*?outside the valid range for parameter "[^"]+" \((\S+).* \.\. ([^\s)]+)`)
	libraryFailure = lazy.Regexp(libraryMessages)
)

// mendNamed deals with the parameters that PostgreSQL complains of by name.
func (v *vetting) mendNamed(o outcome) (mended bool) {
	defer v.blameText(len(v.faults))
	seen := map[string]bool{}
	for _, message := range o.messages {
		match := aboutParameter().FindStringSubmatch(message)
		if match == nil {
			continue
		}
		name := strings.ToLower(match[1])
		value, ours := v.settings[name]
		if !ours || seen[name] {
			continue
		}
		seen[name], mended = true, true
		if bound := nearestBound(message); bound != "" && !slices.ContainsFunc(v.faults, func(f fault) bool { return f.subject == name }) {
			v.faults = append(v.faults, fault{subject: name, value: value, problem: message, instead: "using " + bound})
			v.settings[name] = bound
		} else {
			v.leaveOut(name, message)
		}
	}
	return mended
}

// nearestBound returns the end of the range that a number has passed, in the parameter's own unit.
func nearestBound(message string) string {
	match := outOfRange().FindStringSubmatch(message)
	if match == nil {
		return ""
	}
	var value, least float64
	if _, err := fmt.Sscan(match[1]+" "+match[2], &value, &least); err != nil {
		return ""
	}
	if value < least {
		return match[2]
	}
	return match[3]
}

// vetLibraries loads each library of a list by itself. Bare names are looked for in dir.
func (v *vetting) vetLibraries(ctx context.Context, name, dir string) (changed bool) {
	return v.filterList(name, func(library string) string {
		if !strings.Contains(library, "/") {
			library = dir + library
		}
		alone := map[string]string{"shared_preload_libraries": doubleQuote(library), "ssl": "off"}
		settings := maps.Clone(alone)
		if path, set := v.settings["dynamic_library_path"]; set {
			settings["dynamic_library_path"] = path
		}
		// If this cannot be tried, neither can the whole, which reports it.
		o, _ := v.server.try(ctx, v.config, trial{settings: settings})
		if !libraryFailure().MatchString(o.fatal) {
			return ""
		}
		if again, _ := v.server.try(ctx, v.config, trial{settings: settings, withAuto: true, forced: alone}); again.fatal == "" {
			return ""
		}
		return o.fatal
	})
}

// findCulprit takes out one parameter without which the failure goes away.
func (v *vetting) findCulprit(ctx context.Context, failed outcome) error {
	cures := func(change func(map[string]string)) bool {
		o, err := v.try(ctx, change)
		return err == nil && o.fatal != failed.fatal
	}
	// TLS goes as a whole: without its revocation list, say, it would admit too much.
	if !v.withoutTLS && cures(func(settings map[string]string) { settings["ssl"] = "off" }) {
		v.withoutTLS = true
		v.faults = append(v.faults, fault{subject: "ssl", value: failed.fatal, problem: failed.fatal, instead: "PostgreSQL starts with ssl off"})
		return nil
	}
	if cures(func(settings map[string]string) { clear(settings) }) {
		for _, name := range v.suspects(failed.fatal) {
			if cures(func(settings map[string]string) { delete(settings, name) }) {
				v.leaveOut(name, failed.fatal)
				return nil
			}
		}
	}
	return fmt.Errorf("PostgreSQL would not start, for a cause outside pgbaton's configuration: %s", failed.explain())
}

// suspects orders the parameters by how likely each is to be the cause of a failure.
func (v *vetting) suspects(failure string) []string {
	rank := func(name string) int {
		_, wide := v.config.ClusterWide[name]
		switch named := strings.Contains(failure, name); {
		case named && !wide:
			return 0
		case strings.HasPrefix(name, "max_") && strings.Trim(v.settings[name], "0123456789") == "":
			// Any of them would change how much memory is lacking: take the largest.
			return 100 - len(v.settings[name])
		}
		return 100
	}
	names := slices.Sorted(maps.Keys(v.settings))
	slices.SortStableFunc(names, func(a, b string) int { return rank(a) - rank(b) })
	return names
}
